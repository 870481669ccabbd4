package informer

import (
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// Shared is a real informer, whose list and watch come from memory.
type Shared struct {
	cache.SharedIndexInformer
	events chan watch.Event
}

type plainLists struct{ *cache.ListWatch }

func (plainLists) IsWatchListSemanticsUnSupported() bool { return true }

// NewShared makes an informer that lists the objects, and whose watch can hold this many events.
func NewShared(objects []*metav1.PartialObjectMetadata, events int) *Shared {
	list := &internalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}
	for _, o := range objects {
		list.Items = append(list.Items, o)
	}
	s := &Shared{events: make(chan watch.Event, events)}
	s.SharedIndexInformer = cache.NewSharedIndexInformer(plainLists{&cache.ListWatch{
		ListFunc: func(metav1.ListOptions) (runtime.Object, error) { return list, nil },
		WatchFunc: func(metav1.ListOptions) (watch.Interface, error) {
			return watch.NewProxyWatcher(s.events), nil
		},
	}}, &metav1.PartialObjectMetadata{}, 0, cache.Indexers{})
	return s
}

// Send puts an update into the watch.
func (s *Shared) Send(o runtime.Object) {
	s.events <- watch.Event{Type: watch.Modified, Object: o}
}
