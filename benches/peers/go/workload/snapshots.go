// The workloads on a store with no queue, as in src/snapshots.rs.

package workload

import (
	"log"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	listers   = 4
	timeLimit = time.Second
)

type Store interface {
	// Update writes the objects, in one transaction if the store has them.
	Update(objects ...*Object)
	List() []any
	// Snapshot returns the cheapest view that later writes do not change.
	Snapshot() any
}

// OnStore runs the workload of that name on a full store.
func OnStore(newStore func() Store, name string, keys, events int) (figure float64, digest uint64) {
	source := NewSource(keys)
	store := fillStore(newStore(), source)
	switch name {
	case "listed-other", "listed-same":
		other := fillStore(newStore(), NewSource(keys))
		listed := store
		if name == "listed-other" {
			listed = other
		}
		figure = writeWhileListed(store, listed, source, events)
		runtime.KeepAlive(other)
	case "snapshot":
		figure = snapshot(store, source, events)
	case "snapshot-write":
		figure = snapshotAndWrite(store, source, events)
	case "snapshot-held":
		each, base := ObjectBytes(), LiveBytes()
		old := store.Snapshot()
		fillStore(store, source)
		figure = (LiveBytes()-base)/float64(keys) - each
		runtime.KeepAlive(old)
	default:
		log.Fatalf("no workload is called %q", name)
	}
	return figure, source.Check(store.List())
}

func fillStore(store Store, source *Source) Store {
	store.Update(Objects(source.Keys(), source.Write)...)
	return store
}

// Objects builds this many objects, then collects so that what follows does not pay for garbage.
func Objects(count int, build func(int) *Object) []*Object {
	objects := make([]*Object, count)
	for n := range objects {
		objects[n] = build(n)
	}
	runtime.GC()
	return objects
}

// writeWhileListed returns nanoseconds per write. The writes that are left at the time limit are
// made once the listers have stopped, and are not timed.
func writeWhileListed(store, listed Store, source *Source, events int) float64 {
	writes := Objects(events, source.WriteAny)
	var over atomic.Bool
	var started, stopped sync.WaitGroup
	started.Add(listers)
	for range listers {
		stopped.Go(func() {
			started.Done()
			for !over.Load() {
				if len(listed.List()) != source.Keys() {
					log.Panic("a list lacks an object")
				}
			}
		})
	}
	started.Wait()
	written, start := 0, time.Now()
	for ; written < events && time.Since(start) < timeLimit; written++ {
		store.Update(writes[written : written+1]...)
	}
	elapsed := time.Since(start)
	over.Store(true)
	stopped.Wait()
	store.Update(writes[written:]...)
	return Per(written, elapsed)
}

// snapshot returns the median time of a snapshot in microseconds, with a write before each.
func snapshot(store Store, source *Source, events int) float64 {
	var times []time.Duration
	for _, object := range Objects(events, source.WriteAny) {
		store.Update(object)
		start := time.Now()
		view := store.Snapshot()
		times = append(times, time.Since(start))
		runtime.KeepAlive(view)
	}
	slices.Sort(times)
	return Microseconds(times[events/2])
}

// snapshotAndWrite returns nanoseconds for a snapshot and one write while it is held.
func snapshotAndWrite(store Store, source *Source, events int) float64 {
	writes := Objects(events, source.WriteAny)
	start := time.Now()
	for n := range writes {
		view := store.Snapshot()
		store.Update(writes[n : n+1]...)
		runtime.KeepAlive(view)
	}
	return Per(events, time.Since(start))
}
