// Command operator is the operator of tests/cluster/benches/operator, on controller-runtime. Its
// arguments are the number of shops, the period of its requeues in milliseconds, and optionally
// "tuned".
package main

import (
	"context"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: operator SHOPS PERIOD_MS [tuned]")
	}
	ctrl.SetLogger(logr.Discard())
	period := time.Duration(must(strconv.Atoi(os.Args[2]))) * time.Millisecond
	runs := startTally(must(strconv.Atoi(os.Args[1])), period)
	addShopTo(scheme.Scheme)

	options := ctrl.Options{Metrics: server.Options{BindAddress: "127.0.0.1:0"}}
	var filters []predicate.Predicate
	if len(os.Args) > 3 && os.Args[3] == "tuned" {
		options.Cache.DefaultTransform = cache.TransformStripManagedFields()
		options.Client.Cache = &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}
		filters = append(filters, predicate.GenerationChangedPredicate{})
	}
	manager := must(ctrl.NewManager(ctrl.GetConfigOrDie(), options))
	must(ctrl.NewControllerManagedBy(manager).
		For(&Shop{}, builder.WithPredicates(filters...)).
		Owns(&appsv1.Deployment{}).
		Owns(&corev1.Service{}).
		Owns(&corev1.ConfigMap{}).
		Owns(&corev1.ServiceAccount{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: 8}).
		Build(&reconciler{manager.GetClient(), runs}))
	must(struct{}{}, manager.Start(ctrl.SetupSignalHandler()))
}

type reconciler struct {
	client.Client
	runs *tally
}

func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var shop Shop
	if err := r.Get(ctx, request.NamespacedName, &shop); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	for _, child := range childrenOf(&shop) {
		_, err := controllerutil.CreateOrUpdate(ctx, r.Client, child.object, func() error {
			child.object.SetLabels(withLabels(child.object.GetLabels(), &shop))
			child.mutate()
			return ctrl.SetControllerReference(&shop, child.object, r.Scheme())
		})
		if err != nil {
			return ctrl.Result{}, err
		}
	}

	changed := meta.SetStatusCondition(&shop.Status.Conditions, metav1.Condition{
		Type:               "Ready",
		Status:             metav1.ConditionTrue,
		Reason:             "Applied",
		Message:            "All children are up to date",
		ObservedGeneration: shop.Generation,
	})
	if changed || shop.Status.ObservedGeneration != shop.Generation {
		shop.Status.ObservedGeneration = shop.Generation
		if err := r.Status().Update(ctx, &shop); err != nil {
			return ctrl.Result{}, err
		}
	}
	return ctrl.Result{RequeueAfter: r.runs.count(shop.Name)}, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
