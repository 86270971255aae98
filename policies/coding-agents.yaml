# yaml-language-server: $schema=../schemas/policy.json
#
# A platform team that gives each engineer a key for coding agents:
#   spendgate keys create --name ada-laptop --user ada --org payments
# Keys for pipelines get `--plan ci`. An agent names its run in `x-spendgate-run` or its own session header.

default_plan: engineer
timezone: America/New_York

global:
  budgets:
    backstop: { limit: $5000, resets: daily }
    company: { limit: $40000, resets: monthly:1 }

plans:
  engineer:
    upgrade_url: https://wiki.example.com/ai-budget
    budgets:
      monthly:
        limit: $200
        resets: monthly:1
        stop_at: 110%
        # No step shortens the input or the output: an agent needs its history and whole tool calls.
        degrade:
          - at: 80%
            model:
              claude-opus-5-6: claude-sonnet-5-6   # Claude Code's default
              gpt-6.3-astra: gpt-6.2-sol           # Codex's default
              gpt-6.2-sol: gpt-6.1-terra
          - { at: 100%, reasoning_effort: low }
      agent_run: { limit: $15, per: run }   # a stuck agent stops here, and the next run starts afresh
      team: { limit: $3000, per: org, resets: monthly:1, mode: soft }   # alerts, and refuses nobody
    governors:
      burn: { rate: $30/hr }
    loops: { same_request: 10, within: 10min, block_for: 10min }

  ci:
    models: [claude-sonnet-5-6, claude-haiku-5-5, gpt-6.1-terra, gpt-6-luna]   # so a pipeline passes `--model`
    budgets:
      daily: { limit: $40, per: key, resets: daily }
      agent_run: { limit: $3, per: run }
    concurrency:
      jobs: { limit: 8, per: key }
