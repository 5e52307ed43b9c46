# Prometheus rules. `max by (task)` takes the watcher that runs the task, and not its standby.
groups:
  - name: sluice
    rules:
      - alert: SluiceEventUnhandled
        expr: max by (task) (sluice_task_oldest_unhandled_event_age_seconds) > 900
      - alert: SluiceElementFailing
        expr: max by (task) (sluice_task_failed_elements) > 0
        for: 10m
      - alert: SluiceTaskFailing
        expr: sum by (task) (increase(sluice_task_runs_total{result="failure"}[15m])) > 2
      - alert: SluiceAwaitingApproval
        expr: max by (task) (sluice_task_awaiting_approval) > 0
      - alert: SluicePlanRejected
        expr: max by (task) (sluice_task_rejected) > 0
        for: 1h
      - alert: SluiceDrift
        expr: max by (task) (sluice_task_drifted_resources) > 0
        for: 10m
      - alert: SluiceDriftCheckFailing
        expr: max by (task) (sluice_task_failed_drift_checks) > 0
        for: 2h
      - alert: SluiceReloadRefused
        expr: sluice_watcher_reload_failed > 0
      - alert: SluiceNotificationUndelivered
        expr: max by (notification) (sluice_watcher_undelivered_messages) > 0
        for: 10m
      - alert: SluiceResourcesMayBeOrphaned
        expr: max by (task) (sluice_task_uncertain) > 0
      - alert: SluiceTaskHeld
        expr: max by (task) (sluice_task_holding) > 0
        for: 15m
      - alert: SluiceRunHangs
        expr: max by (task) (sluice_task_running_seconds) > 1800
      - alert: SluiceCannotReadConsul
        expr: max by (task) (sluice_task_consul_up) == 0
        for: 2m
      - alert: SluiceTaskHasNoWatcher
        expr: max by (task) (sluice_task_lock_held + sluice_task_paused) == 0 or absent(sluice_task_lock_held)
        for: 2m
