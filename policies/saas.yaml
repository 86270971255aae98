# yaml-language-server: $schema=../schemas/policy.json
#
# A SaaS with free, pro and team plans. The billing webhook sets each customer's plan, billing
# anchor and seats through the admin API, and adds a grant to `monthly` when they buy more.

default_plan: free

tasks:
  chat: { passage_tag: document }                 # retrieved text is wrapped in <document>, best first
  # Send a large import as a batch (docs/batches.md), which waits as long as it must. A plain call waits for 100 s.
  extract: { background: true, max_wait: 100s }

credits:
  report: {}
  storage: { unit: MB }

global:
  budgets:
    backstop: { limit: $500, resets: daily }

plans:
  free:
    price: $0
    upgrade_url: https://example.com/upgrade
    models: [gpt-6.1-terra, gpt-6-luna, text-embedding-3-small]
    budgets:
      monthly:
        limit: $1
        resets: monthly:1
        except_tasks: [extract]   # so that an import can't spend the chat allowance
        show_as: answers
        stop_at: 120%
        degrade:
          - { at: 80%, model: { gpt-6.1-terra: gpt-6-luna } }
          - { at: 100%, reasoning_effort: low, max_input_tokens: 4000, keep_passages: 5 }
      imports: { limit: $0.50, resets: monthly:1, tasks: [extract] }
      # This one protects us and isn't for sale, so grants don't lift it.
      abuse: { limit: 500 requests, resets: 1day, grants_apply: false }
      reports: { counts: report, limit: 3, resets: monthly:1 }
      disk: { counts: storage, limit: 100MB }
    governors:
      # Imports have a rate of their own, so that one never slows its user's chat. Their budget bounds their cost.
      rate: { rate: 20 requests/min, except_tasks: [extract] }
      import_rate: &import_rate { rate: 600 requests/min, tasks: [extract] }
      # These two are for one person with many free accounts.
      address: { rate: 60 requests/min, per: ip, except_tasks: [extract] }
      import_address: { rate: 600 requests/min, per: ip, tasks: [extract] }
    loops: &loops { same_request: 20, within: 15min, block_for: 15min }

  pro:
    price: $20
    upgrade_url: https://example.com/top-up
    budgets:
      monthly:
        limit: $6
        resets: billing
        except_tasks: [extract]
        show_as: answers
        stop_at: 120%
        degrade: &ladder
          - { at: 80%, model: { gpt-6.2-sol: gpt-6.1-terra } }
          - { at: 90%, reasoning_effort: low, keep_passages: 8 }
          - { at: 100%, model: { gpt-6.2-sol: gpt-6-luna, gpt-6.1-terra: gpt-6-luna }, max_input_tokens: 8000 }
      imports:
        limit: $2
        resets: billing
        tasks: [extract]
        degrade: [{ at: 80%, pace: 6 requests/min }]
      abuse: { limit: 5000 requests, resets: 1day, grants_apply: false }
      reports: { counts: report, limit: 50, resets: billing }
      disk: { counts: storage, limit: 10GB }
    governors:
      rate: { rate: 60 requests/min, except_tasks: [extract] }
      import_rate: *import_rate
    loops: *loops

  team:
    price: $30   # a seat
    upgrade_url: https://example.com/add-seats
    budgets:
      # One pool for the org, sized by its seats.
      pool:
        limit: $12
        per: org
        per_seat: true
        resets: billing
        show_as: answers
        stop_at: 110%
        degrade: *ladder
      member: { limit: $15, resets: daily, grants_apply: false }   # no one member empties the pool in a day
      reports: { counts: report, limit: 50, per: org, per_seat: true, resets: billing }
      disk: { counts: storage, limit: 100GB, per: org }
    governors:
      rate: { rate: 120 requests/min, except_tasks: [extract] }
      import_rate: *import_rate
    concurrency:
      workers: { limit: 4, per: org, tasks: [extract] }   # one org's batch leaves room for the others
    loops: *loops
