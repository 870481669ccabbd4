// The memory workloads. They read the live heap after a forced collection, so garbage and the
// collector's headroom never count, and a peak is the largest of a few such readings.

package main

import "runtime"

// bytesPerKey returns what a drained store needs beyond its objects.
func bytesPerKey(r *run, _ int) float64 {
	each, base := objectBytes(), liveBytes()
	r.load()
	return (liveBytes()-base)/float64(r.source.keys()) - each
}

// relistPeak returns megabytes, objects included. It reads once the list is queued, and again in
// the first call of the handler, when an atomic list holds both the old and the new objects.
func relistPeak(r *run, _ int) float64 {
	base := liveBytes()
	r.load()
	check(r.Queue.Replace(r.source.list(), "1"))
	peak := liveBytes()
	r.handler.after = func() {
		peak = max(peak, liveBytes())
		r.handler.after = nil
	}
	r.drain(r.source.keys())
	return (peak - base) / 1e6
}

// burst returns what is kept once every key has been added and deleted, as a percentage of the
// peak beyond the objects. It reads before and after the adds are drained.
func burst(r *run, _ int) float64 {
	keys := r.source.keys()
	each, base := objectBytes(), liveBytes()
	r.addAll()
	peak := liveBytes()
	r.drain(keys)
	peak = max(peak, liveBytes())
	inPages(keys, r.source.delete, func(page []*object) {
		for n := range page {
			check(r.Queue.Delete(take(page, n)))
		}
		r.drain(len(page))
	})
	return 100 * (liveBytes() - base) / (peak - base - each*float64(keys))
}

// objectBytes returns the size of one object with its strings.
func objectBytes() float64 {
	objects := make([]*object, 100_000)
	base := liveBytes()
	for index := range objects {
		objects[index] = build(index, firstVersion)
	}
	defer runtime.KeepAlive(objects)
	return (liveBytes() - base) / float64(len(objects))
}

func liveBytes() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
