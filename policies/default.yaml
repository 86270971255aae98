# yaml-language-server: $schema=../schemas/policy.json
#
# Who may spend how much, and what happens as they near it. A running gateway loads a change within
# two seconds, and keeps the last good policy if this file has a mistake.
# `spendgate check` validates it and prints the worst case.

default_plan: standard    # for a user who has no other plan
anonymous_plan: unnamed   # for calls that name no user, which share one allowance for each key
timezone: UTC             # where calendar periods turn at midnight

# One counter for everyone. However many users there are, this bounds the bill.
global:
  budgets:
    backstop: { limit: $100, resets: daily }

plans:
  # Roomy, so that an app keeps working before it sends `x-spendgate-user`.
  unnamed:
    budgets:
      daily: { limit: $50, resets: daily }

  standard:
    # upgrade_url: https://example.com/upgrade   # offered with a refusal
    budgets:
      monthly:
        limit: $10
        resets: monthly:1
        # overdraft: 0%   # a strict ceiling; by default cache misses and interrupts may add half, up to $5
        warn_at: 80%      # replies carry `x-spendgate-warning` from here
        stop_at: 110%     # fully degraded calls may go this far; then it is a 402
        degrade:          # every step reached applies, and a later one overrides an earlier one
          - at: 80%
            model:
              claude-opus-5-6: claude-sonnet-5-6   # Claude Code's default
              gpt-6.3-astra: gpt-6.2-sol           # Codex's default
              gpt-6.2-sol: gpt-6.1-terra
          - at: 90%
            reasoning_effort: low
          - at: 100%
            model:
              claude-opus-5-6: claude-haiku-5-5
              claude-sonnet-5-6: claude-haiku-5-5
              gpt-6.3-astra: gpt-6-luna
              gpt-6.2-sol: gpt-6-luna
              gpt-6.1-terra: gpt-6-luna
            max_tokens: 2048
    governors:
      # Stops a runaway script with a 429, long before a person would notice it.
      rate: { rate: 120 requests/min }
