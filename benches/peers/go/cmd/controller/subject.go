// A controller on a real informer, whose list and watch come from memory.

package main

import (
	"context"
	"log"

	"github.com/go-logr/logr"
	"k8s.io/client-go/tools/cache"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"peers/informer"
	"peers/workload"
)

type object = workload.Object

type subject struct {
	informer      *informer.Shared
	priorityQueue bool
}

// oneInformer is as much of a manager's cache as source.Kind uses.
type oneInformer struct {
	ctrlcache.Cache
	informer cache.SharedIndexInformer
}

func (c oneInformer) GetInformer(context.Context, client.Object, ...ctrlcache.InformerGetOption) (ctrlcache.Informer, error) {
	return c.informer, nil
}

func (c oneInformer) WaitForCacheSync(context.Context) bool {
	<-c.informer.HasSyncedChecker().Done()
	return true
}

// newSubject makes the set-up called "priority-queue", which is the default, or "plain-queue".
func newSubject(setup string, objects []*object, events int) *subject {
	return &subject{informer.NewShared(objects, events), setup == "priority-queue"}
}

// start runs the controller until the process ends. Each run reads its object straight from the
// store, without the deep copy that controller-runtime's client would make.
func (s *subject) start(workers int, handle func(*object)) {
	ctrllog.SetLogger(logr.Discard())
	store := s.informer.GetStore()
	run := func(_ context.Context, request reconcile.Request) (reconcile.Result, error) {
		o, found, err := store.GetByKey(request.String())
		if !found {
			log.Panicf("%s is not stored", request)
		}
		handle(o.(*object))
		return reconcile.Result{}, err
	}
	c := workload.Must(controller.NewUnmanaged("bench", controller.Options{
		Reconciler:              reconcile.Func(run),
		MaxConcurrentReconciles: workers,
		UsePriorityQueue:        &s.priorityQueue,
	}))
	enqueue := &handler.TypedEnqueueRequestForObject[*object]{}
	workload.Check(c.Watch(source.Kind(oneInformer{informer: s.informer}, &object{}, enqueue)))
	go s.informer.RunWithContext(context.Background())
	go func() { workload.Check(c.Start(context.Background())) }()
}
