# Prometheus alert rules for flume-wal. On the host that one names, `flume-wal inspect` gives the
# cause and the remedy. The job is taken to be called flume-wal.
groups:
  - name: flume-wal
    rules:
      - alert: FlumeWalDown
        expr: up{job="flume-wal"} == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer"

      - alert: FlumeWalChannelStuck
        expr: flume_wal_channel_stuck == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "Channel {{ $labels.channel }} on {{ $labels.instance }} delivers nothing"

      - alert: FlumeWalNotTakingEvents
        expr: flume_wal_ready == 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "A source on {{ $labels.instance }} fails, or waits for a channel"

      - alert: FlumeWalChannelFilling
        expr: >-
          flume_wal_channel_fill_ratio > 0.8
          or (flume_wal_channel_fill_ratio > 0.2 and predict_linear(flume_wal_channel_fill_ratio[15m], 3600) > 1)
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "Channel {{ $labels.channel }} on {{ $labels.instance }} is nearly full, or will be within an hour"

      - alert: FlumeWalDamage
        expr: flume_wal_channel_damaged == 1
        labels: { severity: page }
        annotations:
          summary: "The log of channel {{ $labels.channel }} on {{ $labels.instance }} is damaged"

      # Events in a file that a sink keeps open are old and yet on time, so they are left out.
      - alert: FlumeWalOldBacklog
        expr: flume_wal_channel_oldest_event_age_seconds > 1800 and flume_wal_channel_staged_events == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "Channel {{ $labels.channel }} on {{ $labels.instance }} is over half an hour behind"

      - alert: FlumeWalFileLag
        expr: flume_wal_source_lag_bytes > 1e9
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "Source {{ $labels.source }} on {{ $labels.instance }} has over 1 GB left to read"

      - alert: FlumeWalDeadLetters
        expr: delta(flume_wal_channel_dead_letters[15m]) > 0
        labels: { severity: ticket }
        annotations:
          summary: "Channel {{ $labels.channel }} on {{ $labels.instance }} has new dead letters"

      - alert: FlumeWalPossibleRepeats
        expr: increase(flume_wal_channel_possible_repeats_total[15m]) > 0
        labels: { severity: ticket }
        annotations:
          summary: "Channel {{ $labels.channel }} on {{ $labels.instance }} may have delivered events twice"

      - alert: FlumeWalSlowDisk
        expr: histogram_quantile(0.99, rate(flume_wal_channel_sync_seconds_bucket[10m])) > 1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "Commits of channel {{ $labels.channel }} on {{ $labels.instance }} take over a second"

      # Such as a rejected reload, an unreadable file, a failing standby or a stranded backlog.
      - alert: FlumeWalNeedsAttention
        expr: flume_wal_findings{severity="warning"} > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "The agent on {{ $labels.instance }} reports {{ $labels.cause }}"
