# Checks an agent against the protocol on every push, and fails only on new faults.
# Copy it to .github/workflows/, and adapt the three marked lines.
#
# First save today's failures, and commit the file:
#   acp-client check --level should --write-baseline acp-baseline.txt -- my-agent --acp
name: ACP conformance

on: [push, pull_request]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      # Adapt: the command that starts your agent. Point it at a mock model if you have one,
      # since a run sends about 50 prompts.
      AGENT: my-agent --acp
      # Adapt: a git URL or a folder with this package, at a fixed revision, since a newer one
      # may have new rules.
      ACP_CLIENT: git+https://example.com/acp_client.git@REVISION
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Build the agent
        run: make install # Adapt
      - name: Install the check
        run: pip install "acp-client-sdk[conformance] @ $ACP_CLIENT"
      - name: Check
        run: |
          mkdir -p acp-report
          acp-client check --level should --baseline acp-baseline.txt \
            --html acp-report/index.html --junit acp-report/junit.xml \
            --json acp-report/report.json --record acp-report/traffic -- $AGENT
      - name: Keep the report and the traffic
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: acp-report
          path: acp-report
