// client-go's store, with no queue.

package main

import (
	"k8s.io/client-go/tools/cache"

	"peers/informer"
	"peers/workload"
)

type store struct{ inner cache.Store }

func newStore() workload.Store { return store{informer.NewStore()} }

func (s store) Update(objects ...*object) {
	for _, o := range objects {
		workload.Check(s.inner.Update(o))
	}
}

func (s store) List() []any { return s.inner.List() }

func (s store) Snapshot() any { return s.inner.List() }
