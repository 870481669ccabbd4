// Command bench takes one measurement of client-go, and prints the figure and the store's digest.
//
// Each workload mirrors the Rust one of the same name, and panics if its result is wrong.
package main

import (
	"log"
	"time"

	"peers/workload"
)

var workloads = map[string]func(r *run, events int) float64{
	"add":       add,
	"update":    update,
	"churn":     churn,
	"relist":    relist,
	"threads-1": func(r *run, events int) float64 { return threads(r, events, 1) },
	"threads-4": func(r *run, events int) float64 { return threads(r, events, 4) },
	// client-go has no call that writes a batch of updates.
	"batches-1":     func(r *run, events int) float64 { return threads(r, events, 1) },
	"batches-4":     func(r *run, events int) float64 { return threads(r, events, 4) },
	"latency":       func(r *run, events int) float64 { return latency(r, events, 0) },
	"latency-slow":  func(r *run, events int) float64 { return latency(r, events, time.Millisecond) },
	"delivery-50":   func(r *run, events int) float64 { return delivery(r, events, 50) },
	"delivery-99":   func(r *run, events int) float64 { return delivery(r, events, 99) },
	"stall":         stall,
	"stall-control": stallControl,
	"bytes":         bytesPerKey,
	"peak":          relistPeak,
	"burst":         burst,
}

func main() {
	workload.Serve(func(peer, name string, keys, events int) (float64, uint64) {
		switch peer {
		case "workqueue":
			return work(keys, events)
		case "SharedIndexInformer":
			return watching(name, keys, events)
		case "Store":
			return workload.OnStore(newStore, name, keys, events)
		}
		measure, known := workloads[name]
		if !known {
			log.Fatalf("no workload is called %q", name)
		}
		r := newRun(peer, keys)
		figure := measure(r, events)
		return figure, r.verify()
	})
}
