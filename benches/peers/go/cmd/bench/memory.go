// The memory workloads. They read the live heap after a forced collection, so garbage and the
// collector's headroom never count, and a peak is the largest of a few such readings.

package main

import "peers/workload"

// bytesPerKey returns what a drained store needs beyond its objects.
func bytesPerKey(r *run, _ int) float64 {
	each, base := workload.ObjectBytes(), workload.LiveBytes()
	r.load()
	return (workload.LiveBytes()-base)/float64(r.source.Keys()) - each
}

// relistPeak returns megabytes, objects included. It reads once the list is queued, and again in
// the first call of the handler, when an atomic list holds both the old and the new objects.
func relistPeak(r *run, _ int) float64 {
	base := workload.LiveBytes()
	r.load()
	workload.Check(r.Queue.Replace(r.source.List(), "1"))
	peak := workload.LiveBytes()
	r.handler.after = func() {
		peak = max(peak, workload.LiveBytes())
		r.handler.after = nil
	}
	r.drain(r.source.Keys())
	return (peak - base) / 1e6
}

// burst returns what is kept once every key has been added and deleted, as a percentage of the
// peak beyond the objects. It reads before and after the adds are drained.
func burst(r *run, _ int) float64 {
	keys := r.source.Keys()
	each, base := workload.ObjectBytes(), workload.LiveBytes()
	r.addAll()
	peak := workload.LiveBytes()
	r.drain(keys)
	peak = max(peak, workload.LiveBytes())
	inPages(keys, r.source.Delete, func(page []*object) {
		for n := range page {
			workload.Check(r.Queue.Delete(take(page, n)))
		}
		r.drain(len(page))
	})
	return 100 * (workload.LiveBytes() - base) / (peak - base - each*float64(keys))
}
