package main

import (
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

const requeues = 10

// A tally does what tests/cluster/benches/operator/programs/tally.rs describes.
type tally struct {
	shops  int
	period time.Duration

	lock    sync.Mutex
	signals int
	runs    map[string]int
	// How many shops have run once, twice and so on.
	reached [requeues]int
}

func startTally(shops int, period time.Duration) *tally {
	t := &tally{shops: shops, period: period, runs: map[string]int{}}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	go func() {
		for range signals {
			t.restart()
		}
	}()
	return t
}

// count returns the delay until the shop's next run, or zero for none.
func (t *tally) count(shop string) time.Duration {
	t.lock.Lock()
	defer t.lock.Unlock()
	t.runs[shop]++
	runs := t.runs[shop]
	if runs <= requeues {
		t.reached[runs-1]++
		if t.reached[runs-1] == t.shops {
			fmt.Printf("count %d: all ran %d times\n", t.signals, runs)
		}
	}
	if t.signals > 0 && runs >= requeues {
		return 0
	}
	return t.period
}

func (t *tally) restart() {
	t.lock.Lock()
	defer t.lock.Unlock()
	total := 0
	for _, runs := range t.runs {
		total += runs
	}
	fmt.Printf("count %d: total %d\n", t.signals, total)
	t.signals++
	clear(t.runs)
	t.reached = [requeues]int{}
}
