// Package workload holds what the Go programs of the benchmark share.
//
// Each workload mirrors the Rust one of the same name, and panics if its result is wrong.
package workload

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"strconv"
	"time"
)

// Serve reads the command line, has measure take one measurement, and prints the figure and the
// digest of the final store.
func Serve(measure func(peer, name string, keys, events int) (figure float64, digest uint64)) {
	if len(os.Args) != 5 {
		log.Fatal("expected PEER WORKLOAD KEYS EVENTS")
	}
	keys, events := Must(strconv.Atoi(os.Args[3])), Must(strconv.Atoi(os.Args[4]))
	fmt.Println(measure(os.Args[1], os.Args[2], keys, events))
}

func Must[T any](value T, err error) T {
	Check(err)
	return value
}

func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// Per returns nanoseconds per event.
func Per(events int, elapsed time.Duration) float64 {
	return float64(elapsed.Nanoseconds()) / float64(events)
}

func Microseconds(d time.Duration) float64 {
	return float64(d) / float64(time.Microsecond)
}

func Spin(d time.Duration) {
	for start := time.Now(); time.Since(start) < d; {
	}
}

// ObjectBytes returns the size of one object with its strings.
func ObjectBytes() float64 {
	objects := make([]*Object, 100_000)
	base := LiveBytes()
	for index := range objects {
		objects[index] = Build(index, FirstVersion)
	}
	defer runtime.KeepAlive(objects)
	return (LiveBytes() - base) / float64(len(objects))
}

// LiveBytes reads the heap after a forced collection.
func LiveBytes() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
