// The step from a popped delta to the store and the handler.
//
// client-go keeps its own private, inside a loop that pops whenever it can. This one makes the
// same calls on the store, and dispatch_test.go holds it to what a real informer tells a handler.

package informer

import (
	"fmt"

	"k8s.io/client-go/tools/cache"
)

type dispatcher struct {
	store   cache.Store
	handler cache.ResourceEventHandler
}

func (d dispatcher) deltas(popped any, initial bool) error {
	for _, delta := range popped.(cache.Deltas) {
		var err error
		switch delta.Type {
		case cache.Added, cache.Updated, cache.Replaced, cache.Sync:
			err = d.put(delta.Object, initial)
		case cache.Deleted:
			err = d.store.Delete(delta.Object)
			d.handler.OnDelete(delta.Object)
		case cache.ReplacedAll:
			err = d.list(delta.Object.(cache.ReplacedAllInfo), initial)
		case cache.SyncAll:
			for _, object := range d.store.List() {
				d.handler.OnUpdate(object, object)
			}
		default:
			err = fmt.Errorf("no dispatch for a %s delta", delta.Type)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d dispatcher) put(object any, initial bool) error {
	old, _, err := d.store.Get(object)
	if err != nil {
		return err
	}
	err = d.store.Update(object)
	d.announce(old, object, initial)
	return err
}

// batch relies on the queue's promise that no key is in a batch twice.
func (d dispatcher) batch(deltas []cache.Delta, initial bool) error {
	writes := make([]cache.Transaction, len(deltas))
	olds := make([]any, len(deltas))
	for n, delta := range deltas {
		writes[n] = cache.Transaction{Object: delta.Object, Type: cache.TransactionTypeDelete}
		if delta.Type == cache.Deleted {
			continue
		}
		writes[n].Type = cache.TransactionTypeUpdate
		var err error
		if olds[n], _, err = d.store.Get(delta.Object); err != nil {
			return err
		}
	}
	if err := d.store.(cache.TransactionStore).Transaction(writes...); err != nil {
		return err
	}
	for n, delta := range deltas {
		if delta.Type == cache.Deleted {
			d.handler.OnDelete(delta.Object)
		} else {
			d.announce(olds[n], delta.Object, initial)
		}
	}
	return nil
}

func (d dispatcher) list(list cache.ReplacedAllInfo, initial bool) error {
	listed := make(map[string]struct{}, len(list.Objects))
	olds := make([]any, len(list.Objects))
	for n, object := range list.Objects {
		key, err := cache.MetaNamespaceKeyFunc(object)
		if err != nil {
			return err
		}
		listed[key] = struct{}{}
		if olds[n], _, err = d.store.GetByKey(key); err != nil {
			return err
		}
	}
	var tombstones []cache.DeletedFinalStateUnknown
	for _, key := range d.store.ListKeys() {
		if _, kept := listed[key]; kept {
			continue
		}
		last, _, err := d.store.GetByKey(key)
		if err != nil {
			return err
		}
		tombstones = append(tombstones, cache.DeletedFinalStateUnknown{Key: key, Obj: last})
	}
	if err := d.store.Replace(list.Objects, list.ResourceVersion); err != nil {
		return err
	}
	for _, tombstone := range tombstones {
		d.handler.OnDelete(tombstone)
	}
	for n, object := range list.Objects {
		d.announce(olds[n], object, initial)
	}
	return nil
}

func (d dispatcher) announce(old, current any, initial bool) {
	if old == nil {
		d.handler.OnAdd(current, initial)
	} else {
		d.handler.OnUpdate(old, current)
	}
}
