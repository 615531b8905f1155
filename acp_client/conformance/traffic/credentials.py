"""Recognises credentials by their form, for the rules that forbid them and to mask reports."""

import re

_QUERY_NAMES = ("password", "api_key", "apikey", "access_token", "client_secret")

KEY = re.compile(r"\b(?:sk-|gh[pousr]_|AIza)[\w-]{20,}|\beyJ[\w-]{10,200}\.eyJ[\w.-]+")
IN_URL = re.compile(
    r'(?<=://)[^\s/@:"]{1,200}:[^\s/@"]{1,200}(?=@)'
    + "".join(rf'|(?<=[?&]{name}=)[^\s&#"\\]+' for name in _QUERY_NAMES),
    re.I,
)
