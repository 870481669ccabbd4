At the start:
     the workload creates App "app0"
1. A moment passes.
     the process starts
     the handler for "app0" runs (the first list)
     the handler for "app0" creates Pod "app0-1"
     the handler for "app0" runs ("app0-1" in Pod changed, and was read by the last run)
2. The Pod store starts to lag.
3. Edit: scale an app up.
     the workload updates App "app0"
     the handler for "app0" runs (the object changed)
     the handler for "app0" creates Pod "app0-2"
4. Edit: scale an app up.
     the workload updates App "app0"
     the handler for "app0" runs (the object changed)
     the handler for "app0" creates Pod "app0-3"
     the handler for "app0" creates Pod "app0-4"
Failure: the invariant "no app has too many pods" is broken.
Replay it with: simulation.replay("w0 l1 e2 e2")
