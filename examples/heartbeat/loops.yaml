max_concurrent: 2

loops:
  # One tick each time. It is retired when its loop ends.
  count:
    schedule: every 1s
    run: terrarium loop tick loop.md
    cwd: counter

  # It has no schedule, so it runs only by `heartbeat run status`.
  status:
    run: terrarium loop status counter/loop.md
