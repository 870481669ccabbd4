// The workloads with more than one goroutine.

package main

import (
	"log"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/cache"

	"peers/workload"
)

const (
	stride   = 48_271
	writeGap = 100 * time.Microsecond
	settle   = 30 * time.Millisecond
	control  = 100 * time.Millisecond
)

// threads returns nanoseconds per update, with this many producers and as many consumers.
func threads(r *run, events, each int) float64 {
	r.load()
	var pending atomic.Int64
	handled := make(chan struct{}, 1)
	stop := r.consume(each, func() {
		if pending.Add(-1) == 0 {
			handled <- struct{}{}
		}
	})
	defer stop()

	var elapsed time.Duration
	keys := r.source.Keys()
	buffer := make([]*object, keys/2)
	for first := 0; first < events; first += len(buffer) {
		wave := buffer[:min(len(buffer), events-first)]
		for n := range wave {
			wave[n] = r.source.Write((first + n) * stride % keys)
		}
		pending.Store(int64(len(wave)))
		var producers sync.WaitGroup
		start := time.Now()
		for share := range slices.Chunk(wave, (len(wave)+each-1)/each) {
			producers.Go(func() {
				for n := range share {
					workload.Check(r.Queue.Update(take(share, n)))
				}
			})
		}
		producers.Wait()
		<-handled
		elapsed += time.Since(start)
	}
	return workload.Per(events, elapsed)
}

// loadAndBuild fills the store, and returns updates of keys that are picked at random.
func (r *run) loadAndBuild(events int) []*object {
	r.load()
	writes := make([]*object, events)
	for n := range writes {
		writes[n] = r.source.WriteAny(n)
	}
	return writes
}

// latency returns the 99th percentile of a write in microseconds, while each call of the handler
// sleeps for the delay.
func latency(r *run, events int, delay time.Duration) float64 {
	writes := r.loadAndBuild(events)
	var over atomic.Bool
	stop := r.consume(1, func() {
		if delay > 0 && !over.Load() {
			time.Sleep(delay)
		}
	})
	defer stop()

	times := make([]time.Duration, events)
	for n := range writes {
		workload.Spin(writeGap)
		start := time.Now()
		workload.Check(r.Queue.Update(take(writes, n)))
		times[n] = time.Since(start)
	}
	over.Store(true)
	slices.Sort(times)
	return workload.Microseconds(times[(events-1)*99/100])
}

// delivery returns a percentile of the time from the start of a write until the handler has been
// told of it, in microseconds. Each write finds the consumer idle.
func delivery(r *run, events, percentile int) float64 {
	writes := r.loadAndBuild(events)
	handledAt := make(chan time.Time, 1)
	stop := r.consume(1, func() { handledAt <- time.Now() })
	defer stop()

	times := make([]time.Duration, events)
	for n := range writes {
		workload.Spin(writeGap)
		start := time.Now()
		workload.Check(r.Queue.Update(take(writes, n)))
		// The writer stays busy, as in latency, so the consumer must wake on another core.
		for len(handledAt) == 0 {
		}
		times[n] = (<-handledAt).Sub(start)
	}
	slices.Sort(times)
	return workload.Microseconds(times[(events-1)*percentile/100])
}

// stall returns the longest read during a relist.
func stall(r *run, _ int) float64 {
	return r.longestRead(r.prepareList())
}

// stallControl returns the longest read while the other goroutine only spins.
func stallControl(r *run, _ int) float64 {
	r.load()
	return r.longestRead(func() { workload.Spin(control) })
}

// longestRead reads one key without a pause while busy runs, and returns microseconds.
func (r *run) longestRead(busy func()) float64 {
	key := workload.Must(cache.MetaNamespaceKeyFunc(workload.Build(0, workload.FirstVersion)))
	var longest time.Duration
	var begun, over atomic.Bool
	var reader sync.WaitGroup
	reader.Go(func() {
		for !over.Load() {
			start := time.Now()
			_, found, _ := r.Store.GetByKey(key)
			if begun.Load() {
				longest = max(longest, time.Since(start))
			}
			if !found {
				log.Panic("a listed key went missing")
			}
		}
	})
	workload.Spin(settle)
	begun.Store(true)
	busy()
	over.Store(true)
	reader.Wait()
	return workload.Microseconds(longest)
}

// consume starts consumers. The function that it returns lets them finish and adds up their counts.
func (r *run) consume(count int, after func()) (stop func()) {
	var consumers sync.WaitGroup
	var total sync.Mutex
	for range count {
		consumers.Go(func() {
			handler := &tally{after: after}
			for pop := r.Consumer(handler); pop(); {
			}
			total.Lock()
			defer total.Unlock()
			r.handler.Added += handler.Added
			r.handler.Updated += handler.Updated
			r.handler.Deleted += handler.Deleted
		})
	}
	return func() {
		r.Queue.Close()
		consumers.Wait()
	}
}
