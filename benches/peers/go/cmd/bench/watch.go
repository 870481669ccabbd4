// The workloads from a watch, through a SharedIndexInformer, to a handler.

package main

import (
	"context"
	"runtime"
	"slices"
	"time"

	"peers/informer"
	"peers/workload"
)

// watching returns nanoseconds per event of a burst for "watch", and otherwise the median of the
// microseconds that a lone event takes.
func watching(name string, keys, events int) (figure float64, digest uint64) {
	burst := 1
	if name == "watch" {
		burst = events
	}
	source := workload.NewSource(keys)
	shared := informer.NewShared(workload.Objects(keys, source.Write), events)
	handled := make(chan time.Time, 1)
	handler := &tally{}
	handler.after = func() {
		if handler.Added == keys && handler.Updated%burst == 0 {
			handled <- time.Now()
		}
	}
	workload.Must(shared.AddEventHandler(handler))
	go shared.RunWithContext(context.Background())
	<-handled
	updates := workload.Objects(events, func(n int) *object { return source.Write(n * stride % keys) })
	runtime.GC()

	var times []time.Duration
	for sent := range slices.Chunk(updates, burst) {
		workload.Spin(writeGap)
		start := time.Now()
		for n := range sent {
			shared.Send(take(sent, n))
		}
		times = append(times, (<-handled).Sub(start))
	}
	slices.Sort(times)
	figure = workload.Microseconds(times[len(times)/2])
	if name == "watch" {
		figure = workload.Per(events, times[0])
	}
	return figure, source.Check(shared.GetStore().List())
}
