# Alert rules for Prometheus. Name this file under `rule_files`, and scrape /metrics in a job named `spendgate`.
groups:
  - name: spendgate
    rules:
      - alert: SpendgateDown
        expr: up{job="spendgate"} == 0 or spendgate_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is down, or can't record spend."

      - alert: SpendgateBackstopReached
        expr: sum by (limit) (rate(spendgate_limit_hits_total{scope="global", code="budget_exceeded"}[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: The global budget {{ $labels.limit }} is spent, so everyone's calls are refused.

      - alert: SpendgateJournalBehind
        expr: spendgate_journal_lag_seconds > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Rows on {{ $labels.instance }} aren't reaching the database. Calls stop once 250,000 wait.

      - alert: SpendgateSpendSpike
        expr: >-
          sum(increase(spendgate_cost_usd_total[1h])) > 10
          and sum(rate(spendgate_cost_usd_total[1h])) > 4 * sum(rate(spendgate_cost_usd_total[1d] offset 1h))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The last hour cost ${{ $value | humanize }}, over four times the mean of the day before.

      - alert: SpendgatePlanOftenRefused
        expr: >-
          sum by (plan) (rate(spendgate_limit_hits_total[30m])) / sum by (plan) (rate(spendgate_calls_total[30m])) > 0.25
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Limits refuse {{ $value | humanizePercentage }} of the calls on the plan {{ $labels.plan }}.

      - alert: SpendgateProviderLimiting
        expr: sum by (provider) (rate(spendgate_provider_rate_limits_total[5m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.provider }} keeps answering 429. Ask it for a higher limit."

      - alert: SpendgateProviderFailing
        expr: >-
          sum(rate(spendgate_calls_total{code=~"provider_.+"}[5m]))
          / sum(rate(spendgate_calls_total{outcome!="refused"}[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Providers fail {{ $value | humanizePercentage }} of calls, after retries and fallbacks.

      - alert: SpendgateMuchAtRisk
        expr: sum by (provider) (increase(spendgate_at_risk_usd_total[1h])) > 25
        labels: { severity: warning }
        annotations:
          summary: Calls to {{ $labels.provider }} put ${{ $value | humanize }} at risk in an hour. Run `spendgate at-risk list`.

      - alert: SpendgateBillAboveHold
        expr: sum by (model) (increase(spendgate_bills_above_hold_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Calls to {{ $labels.model }} cost more than was held, so budgets can be overrun.

      - alert: SpendgateReloadFailed
        expr: increase(spendgate_failed_reloads_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused a changed policy or config. Run `spendgate check`."

      - alert: SpendgateAlertsUndelivered
        expr: rate(spendgate_failed_alert_deliveries_total[2m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A webhook isn't accepting alerts from {{ $labels.instance }}.
