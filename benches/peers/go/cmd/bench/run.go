// What every workload has: a source, a queue with its store, and a handler that counts.

package main

import (
	"log"
	"runtime"
	"time"

	"peers/informer"
	"peers/workload"
)

type object = workload.Object

const pageSize = 1_000

// A tally counts changes, and compares versions as most real handlers do first.
type tally struct {
	workload.Changes
	// calls includes the updates that changed nothing.
	calls int
	// after, if set, ends each call.
	after func()
}

func (t *tally) OnAdd(any, bool) {
	t.Added++
	t.called()
}

func (t *tally) OnUpdate(old, current any) {
	if old.(*object).ResourceVersion != current.(*object).ResourceVersion {
		t.Updated++
	}
	t.called()
}

func (t *tally) OnDelete(any) {
	t.Deleted++
	t.called()
}

func (t *tally) called() {
	t.calls++
	if t.after != nil {
		t.after()
	}
}

type run struct {
	*informer.Informer
	source  *workload.Source
	handler tally
	pop     func() bool
}

func newRun(setup string, keys int) *run {
	r := &run{Informer: workload.Must(informer.New(setup, informer.NewStore())), source: workload.NewSource(keys)}
	r.pop = r.Consumer(&r.handler)
	return r
}

// drain counts the handler's calls, since these queues have no pop that does not wait.
func (r *run) drain(calls int) {
	for goal := r.handler.calls + calls; r.handler.calls < goal; {
		r.pop()
	}
}

func (r *run) addAll() time.Duration {
	return inPages(r.source.Keys(), r.source.Write, func(page []*object) {
		for n := range page {
			workload.Check(r.Queue.Add(take(page, n)))
		}
	})
}

// load fills the store and collects, so that what follows does not pay for this garbage.
func (r *run) load() {
	r.addAll()
	r.drain(r.source.Keys())
	runtime.GC()
}

// verify panics unless the handler heard of every change and the store is right.
func (r *run) verify() (digest uint64) {
	r.Queue.Close()
	if r.pop() {
		log.Panic("the queue is not drained")
	}
	if r.handler.Changes != r.source.Changes {
		log.Panicf("the handler counted %+v, not %+v", r.handler.Changes, r.source.Changes)
	}
	return r.source.Check(r.Store.List())
}

// inPages builds a page with the clock stopped, applies it with the clock running, and so on.
// With all the input built first, the heap would be so large that the collector never ran.
func inPages(count int, build func(int) *object, apply func([]*object)) (elapsed time.Duration) {
	buffer := make([]*object, pageSize)
	for first := 0; first < count; first += pageSize {
		page := buffer[:min(pageSize, count-first)]
		for n := range page {
			page[n] = build(first + n)
		}
		start := time.Now()
		apply(page)
		elapsed += time.Since(start)
	}
	return elapsed
}

// take lets go of an input, which is then garbage as soon as the store displaces it.
func take(page []*object, n int) *object {
	o := page[n]
	page[n] = nil
	return o
}
