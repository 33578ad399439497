# mulligan submit nightly.yaml; mulligan get schedules; mulligan delete schedule nightly
jobs:
  - name: nightly
    schedule: CRON_TZ=Europe/Paris 30 2 * * MON-FRI
    command: date
