# mulligan submit nightly.yaml; mulligan schedule trigger nightly; mulligan get schedules
jobSetId: nightly
schedule: CRON_TZ=Europe/Paris 30 4 * * MON-FRI
jobs:
  - name: measure
    command: date > today
    outputs: [today]
  - name: report
    inputs: [{from: measure}]
    command: cat today
