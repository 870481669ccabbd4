// Package informer pairs each of client-go's queues with a store, as its informers do.
package informer

import (
	"errors"
	"fmt"

	"k8s.io/client-go/tools/cache"
)

// An Informer is a queue and the store behind it. The caller is its source and decides when it pops.
type Informer struct {
	Queue cache.Queue
	Store cache.Store

	batches cache.QueueWithBatch
}

// NewStore makes a store as informers do, with no indexes and no metrics.
func NewStore() cache.Store {
	return cache.NewStore(cache.DeletionHandlingMetaNamespaceKeyFunc)
}

// New makes the set-up called "DeltaFIFO", "RealFIFO" or "RealFIFO-atomic". The last is what
// informers use by default: lists are single events, and pops are batches that run unlocked.
func New(setup string, store cache.Store) (*Informer, error) {
	switch setup {
	case "DeltaFIFO":
		options := cache.DeltaFIFOOptions{KnownObjects: store, EmitDeltaTypeReplaced: true}
		return &Informer{Queue: cache.NewDeltaFIFOWithOptions(options), Store: store}, nil
	case "RealFIFO":
		options := cache.RealFIFOOptions{KnownObjects: store}
		return &Informer{Queue: cache.NewRealFIFOWithOptions(options), Store: store}, nil
	case "RealFIFO-atomic":
		options := cache.RealFIFOOptions{AtomicEvents: true, UnlockWhileProcessing: true}
		queue := cache.NewRealFIFOWithOptions(options)
		return &Informer{Queue: queue, Store: store, batches: queue}, nil
	}
	return nil, fmt.Errorf("no set-up is called %q", setup)
}

// Batches says whether one pop can hold changes to several keys.
func (i *Informer) Batches() bool { return i.batches != nil }

// Consumer returns a function that waits for one pop and tells the handler of it. That function
// returns false once the queue is closed and empty, and panics on any other error.
func (i *Informer) Consumer(handler cache.ResourceEventHandler) func() bool {
	d := dispatcher{store: i.Store, handler: handler}
	single, batch := d.deltas, d.batch
	return func() bool {
		var err error
		if i.batches != nil {
			err = i.batches.PopBatch(batch, single)
		} else {
			_, err = i.Queue.Pop(single)
		}
		if err != nil && !errors.Is(err, cache.ErrFIFOClosed) {
			panic(err)
		}
		return err == nil
	}
}
