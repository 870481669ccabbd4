// Command bench takes one measurement of client-go, and prints the figure and the store's digest.
//
// Each workload mirrors the Rust one of the same name, and panics if its result is wrong.
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"
	"time"
)

var workloads = map[string]func(r *run, events int) float64{
	"add":           add,
	"update":        update,
	"churn":         churn,
	"relist":        relist,
	"threads-1":     func(r *run, events int) float64 { return threads(r, events, 1) },
	"threads-4":     func(r *run, events int) float64 { return threads(r, events, 4) },
	"latency":       func(r *run, events int) float64 { return latency(r, events, 0) },
	"latency-slow":  func(r *run, events int) float64 { return latency(r, events, time.Millisecond) },
	"stall":         stall,
	"stall-control": stallControl,
	"bytes":         bytesPerKey,
	"peak":          relistPeak,
	"burst":         burst,
}

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: bench PEER WORKLOAD KEYS EVENTS")
	}
	peer, name := os.Args[1], os.Args[2]
	keys, events := must(strconv.Atoi(os.Args[3])), must(strconv.Atoi(os.Args[4]))
	if name == "work" {
		fmt.Println(work(keys, events))
		return
	}
	workload, known := workloads[name]
	if !known {
		log.Fatalf("no workload is called %q", name)
	}
	r := newRun(peer, keys)
	figure := workload(r, events)
	fmt.Println(figure, r.verify())
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
