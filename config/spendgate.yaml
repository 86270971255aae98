# yaml-language-server: $schema=../schemas/config.json
#
# How the gateway runs. Who may spend what is in the policy.
# This file works as it is, with only OPENAI_API_KEY set. Check changes with `spendgate check`.
# Paths are relative to this file, and ${NAME} in a value is an environment variable.

listen: 127.0.0.1:8080            # apps use http://127.0.0.1:8080/v1 as their base URL

admin:
  listen: 127.0.0.1:8081          # the dashboard, metrics and the admin API; keep it private
  # token: "${SPENDGATE_ADMIN_TOKEN}"
  # tokens:
  #   - { name: stripe, secret: "${BILLING_TOKEN}", role: billing }
  # sso:                          # people sign in to the dashboard, and make their own keys
  #   issuer: https://id.example.com
  #   client_id: spendgate
  #   client_secret: "${SSO_SECRET}"
  #   dashboard_url: https://spendgate.example.com
  #   roles: { platform: admin, product: policy }
  #   members: [staff]

data_dir: ../data                 # the ledger and the accounts
policy: ../policies/default.yaml  # reloaded when it changes
# policy_publishing: false        # if that file alone may change the policy
cost_log: ../data/cost.jsonl      # a line per call; or stdout, or off
# cost_log_max_size: 100MB        # at this size it is rotated
max_body: 32MB
drain: 25s                        # how long a shutdown waits for calls in flight
# provider_risk_limit: $25        # a user whose calls time out for this much in an hour is paused
# retention: 400days              # of the ledger's rows and rotated cost logs; totals stay
# batches: { retention: 7days }   # of batches' prompts and answers; 30days by default
# tls: { cert: cert.pem, key: key.pem }   # `admin` takes one too

## Webhooks for alerts. A Slack incoming webhook works as it is.
# alerts:
#   - { url: "https://hooks.slack.com/services/${SLACK_HOOK}" }
#   - { url: "https://example.com/page", secret: "${PAGER_SECRET}", types: [runaway, store_failure] }

## A span for each call, sent to an OpenTelemetry collector.
# traces: { endpoint: "http://localhost:4318", sample: 10% }

## With no keys and no admin token, the first start makes one of each. It prints them on a terminal,
## and otherwise writes them to first-secrets.env in data_dir.
# keys:
#   - { name: web, secret: "${WEB_KEY}" }                    # an app, trusted to say who is calling
#   - { name: ada-laptop, secret: "${ADA_KEY}", user: ada }  # one user

## Your identity provider's tokens, in place of keys.
# jwt:
#   - { issuer: "https://id.example.com", audience: spendgate, claims: { user: email, org: team } }

## With no providers, OPENAI_API_KEY turns OpenAI on, ANTHROPIC_API_KEY Anthropic, and so on.
# providers:
#   openai:
#     kind: openai
#     api_key: "${OPENAI_API_KEY}"     # or a list, to spread calls over
#     timeout: 10min
#     retry: { attempts: 6, deadline: 60s }
#     holds: { server_tools: $0.25 }   # allows web search and the like, which no cap bounds
#   local:
#     kind: compatible
#     base_url: http://127.0.0.1:11434/v1
#   aws: { kind: bedrock, region: us-east-1 }   # with AWS's usual credentials

## Current models are bundled with their prices. An entry changes one of them, or adds your own.
# models:
#   gpt-6.2-sol:
#     fallbacks: [gpt-6.1-terra, gpt-6-luna]
#   gpt-6-luna:
#     deployments:
#       - { provider: openai }
#       - { provider: aws, priority: 2 }   # a standby
#   "local/*": { provider: local, input: $0, output: $0 }   # local/llama4 goes upstream as llama4
#   house-model:
#     provider: local
#     upstream_name: qwen3:8b
#     input: $0.05                # per million tokens
#     output: $0.20
#     max_input_tokens: 32000
#     max_output_tokens: 8000
#     features: [tools, json_schema]
