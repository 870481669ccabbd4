// Command controller takes one measurement of controller-runtime, as in src/controllers/mod.rs.
package main

import (
	"log"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"peers/workload"
)

const (
	handlerTime = 10 * time.Microsecond
	// runsPerEdit is how many runs pass between two edits.
	runsPerEdit = 100
)

func main() {
	workload.Serve(func(setup, name string, keys, events int) (figure float64, digest uint64) {
		source := workload.NewSource(keys)
		s := newSubject(setup, workload.Objects(keys, source.Write), events)
		switch name {
		case "first-list-1":
			figure = firstList(s, keys, 1)
		case "first-list-4":
			figure = firstList(s, keys, 4)
		case "edits":
			figure = edits(s, source, events)
		case "edit-wait":
			figure = editWait(s, source, events)
		default:
			log.Fatalf("no workload is called %q", name)
		}
		return figure, source.Check(s.informer.GetStore().List())
	})
}

// countTo returns an empty handler, and a channel that says when its runs reach each goal.
func countTo(goals ...int) (func(*object), <-chan struct{}) {
	var runs atomic.Int64
	reached := make(chan struct{}, len(goals))
	return func(*object) {
		if slices.Contains(goals, int(runs.Add(1))) {
			reached <- struct{}{}
		}
	}, reached
}

// firstList returns nanoseconds per run, from the start until each listed key has run.
func firstList(s *subject, keys, workers int) float64 {
	handler, reached := countTo(keys)
	start := time.Now()
	s.start(workers, handler)
	<-reached
	return workload.Per(keys, time.Since(start))
}

// edits returns nanoseconds per run, for one edit each of this many keys of a settled controller.
func edits(s *subject, source *workload.Source, events int) float64 {
	handler, reached := countTo(source.Keys(), source.Keys()+events)
	s.start(1, handler)
	<-reached
	writes := workload.Objects(events, source.Write)
	start := time.Now()
	for _, o := range writes {
		s.informer.Send(o)
	}
	<-reached
	return workload.Per(events, time.Since(start))
}

// editWait returns the median wait in microseconds of edits made early in the first list's runs.
func editWait(s *subject, source *workload.Source, events int) float64 {
	keys := source.Keys()
	writes := workload.Objects(events, func(n int) *object {
		return source.Write((2*n + 1) * keys / (2 * events))
	})
	firstEdit := workload.Must(strconv.Atoi(writes[0].ResourceVersion))
	waits := make(chan time.Duration, events)
	var sent []time.Time
	runs := 0
	s.start(1, func(o *object) {
		if n := workload.Must(strconv.Atoi(o.ResourceVersion)) - firstEdit; n >= 0 && !sent[n].IsZero() {
			waits <- time.Since(sent[n])
			sent[n] = time.Time{}
		}
		if runs++; runs%runsPerEdit == 0 && len(sent) < events {
			sent = append(sent, time.Now())
			s.informer.Send(writes[len(sent)-1])
		}
		workload.Spin(handlerTime)
	})
	times := make([]time.Duration, events)
	for n := range times {
		times[n] = <-waits
	}
	slices.Sort(times)
	return workload.Microseconds(times[events/2])
}
