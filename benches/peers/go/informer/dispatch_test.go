package informer

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

type object = metav1.PartialObjectMetadata

func at(name, version string) *object {
	return &object{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: version}}
}

// A list, a watch, and a second list that keeps, changes, drops and adds one object each.
var (
	lists = [][]object{
		{*at("a", "1"), *at("b", "2"), *at("c", "3")},
		{*at("a", "5"), *at("c", "8"), *at("e", "9")},
	}
	events = []watch.Event{
		{Type: watch.Added, Object: at("d", "4")},
		{Type: watch.Modified, Object: at("a", "5")},
		{Type: watch.Deleted, Object: at("b", "6")},
		{Type: watch.Modified, Object: at("d", "7")},
	}
)

// The first list, the watch, the second list and a resync.
const callCount = 3 + 4 + 4 + 3

type call struct{ name, what string }

func sendTo(calls chan<- call) cache.ResourceEventHandler {
	send := func(what string, about any) {
		o := about.(*object)
		calls <- call{o.Name, what + " " + o.ResourceVersion}
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(o any) { send("add", o) },
		UpdateFunc: func(old, o any) {
			send(fmt.Sprintf("update %s to", old.(*object).ResourceVersion), o)
		},
		DeleteFunc: func(o any) {
			if tombstone, ok := o.(cache.DeletedFinalStateUnknown); ok {
				send("tombstone", tombstone.Obj)
			} else {
				send("delete", o)
			}
		},
	}
}

// outcome groups by name, since the order across names is the queue's and not the dispatcher's.
func outcome(t *testing.T, calls <-chan call, store cache.Store) map[string][]string {
	byName := map[string][]string{}
	for range callCount {
		select {
		case c := <-calls:
			byName[c.name] = append(byName[c.name], c.what)
		case <-time.After(30 * time.Second):
			t.Fatalf("the handler was told only %v", byName)
		}
	}
	for _, stored := range store.List() {
		o := stored.(*object)
		byName[o.Name] = append(byName[o.Name], "stored "+o.ResourceVersion)
	}
	return byName
}

func realOutcome(t *testing.T) map[string][]string {
	listed := 0
	source := &cache.ListWatch{
		ListFunc: func(metav1.ListOptions) (runtime.Object, error) {
			listed++
			return &metav1.PartialObjectMetadataList{Items: lists[listed-1]}, nil
		},
		WatchFunc: func(metav1.ListOptions) (watch.Interface, error) {
			watcher := watch.NewRaceFreeFake()
			if listed == 1 {
				for _, event := range events {
					watcher.Action(event.Type, event.Object)
				}
				watcher.Error(&apierrors.NewResourceExpired("list again").ErrStatus)
			}
			return watcher, nil
		},
	}
	calls := make(chan call, callCount)
	store, controller := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: plainLists{source},
		ObjectType:    &object{},
		Handler:       sendTo(calls),
		// The period starts over with each list, and the first watch ends at once.
		ResyncPeriod: 2 * time.Second,
	})
	go controller.RunWithContext(t.Context())
	return outcome(t, calls, store)
}

func dispatchedOutcome(t *testing.T, setup string) map[string][]string {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	subject, err := New(setup, NewStore())
	check(err)
	replace := func(list []object) {
		var items []any
		for n := range list {
			items = append(items, &list[n])
		}
		check(subject.Queue.Replace(items, ""))
	}
	writes := map[watch.EventType]func(any) error{
		watch.Added:    subject.Queue.Add,
		watch.Modified: subject.Queue.Update,
		watch.Deleted:  subject.Queue.Delete,
	}
	replace(lists[0])
	for _, event := range events {
		check(writes[event.Type](event.Object))
	}
	replace(lists[1])
	subject.Queue.Close()

	calls := make(chan call, 2*callCount)
	pop := subject.Consumer(sendTo(calls))
	for pop() {
	}
	check(subject.Queue.Resync())
	for pop() {
	}
	if len(calls) != callCount {
		t.Fatalf("%s: %d calls, not %d", setup, len(calls), callCount)
	}
	return outcome(t, calls, subject.Store)
}

func TestDispatchAgreesWithARealInformer(t *testing.T) {
	want := realOutcome(t)
	for _, setup := range []string{"DeltaFIFO", "RealFIFO", "RealFIFO-atomic"} {
		if got := dispatchedOutcome(t, setup); !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %v\nwant %v", setup, got, want)
		}
	}
}
