"""The programs that are timed, one for each client. Each does the same job in its own idiom.

A job is a JSON object, given as the only argument. The program connects, opens the job's
sessions, starts the clock, runs the turns, hands each typed update to a `Tally`, and reports.
"""
