// The timed workloads that run on one goroutine. Each returns nanoseconds per event.

package main

import (
	"log"
	"runtime"
	"time"

	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"peers/workload"
)

func add(r *run, events int) float64 {
	adding := r.addAll()
	start := time.Now()
	r.drain(r.source.Keys())
	return workload.Per(events, adding+time.Since(start))
}

func update(r *run, events int) float64 {
	r.load()
	return workload.Per(events, inPages(events, r.source.WriteAny, func(page []*object) {
		for n := range page {
			workload.Check(r.Queue.Update(take(page, n)))
			r.pop()
		}
	}))
}

func churn(r *run, events int) float64 {
	r.load()
	return workload.Per(events, inPages(events, r.source.WriteAny, func(page []*object) {
		for n := range page {
			workload.Check(r.Queue.Update(take(page, n)))
		}
		r.drain(len(page))
	}))
}

func relist(r *run, events int) float64 {
	apply := r.prepareList()
	start := time.Now()
	apply()
	return workload.Per(events, time.Since(start))
}

// prepareList fills the store and builds a list. The function that it returns applies and drains it.
func (r *run) prepareList() func() {
	r.load()
	list := r.source.List()
	// Ends any collection that building the list began.
	runtime.GC()
	return func() {
		workload.Check(r.Queue.Replace(list, "1"))
		list = nil
		r.drain(r.source.Keys())
	}
}

// work adds the keys of a page of objects, then takes and finishes each.
func work(keys, events int) (figure float64, digest uint64) {
	s := workload.NewSource(keys)
	objects := make([]any, keys)
	for index := range objects {
		objects[index] = s.Write(index)
	}
	queue := workqueue.NewTyped[string]()
	runtime.GC()

	var added, finished int
	start := time.Now()
	for first := 0; first < events; first += pageSize {
		last := min(first+pageSize, events)
		for n := first; n < last; n++ {
			key := workload.Must(cache.MetaNamespaceKeyFunc(objects[n%keys]))
			added += len(key)
			queue.Add(key)
		}
		for range last - first {
			key, _ := queue.Get()
			finished += len(key)
			queue.Done(key)
		}
	}
	elapsed := time.Since(start)
	if finished != added || queue.Len() != 0 {
		log.Panic("the keys that were finished are not those that were added")
	}
	return workload.Per(events, elapsed), s.Check(objects)
}
