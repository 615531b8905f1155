"""Rules for the client's half of a recording."""

from . import answers, calls, messages

CLIENT_RULES = (*messages.client.rules, *calls.client.rules, *answers.client.rules)
