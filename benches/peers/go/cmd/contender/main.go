// Command contender takes part in an election, and prints what it does in the form of
// tests/cluster/replica.rs. Its arguments are "client-go" or "controller-runtime", the Lease's name,
// and the Lease's duration, the renew deadline and the retry period, as in "15s 10s 2s".
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

type timing struct{ lease, renewDeadline, retry time.Duration }

func main() {
	if len(os.Args) != 6 {
		log.Fatal("usage: contender client-go|controller-runtime NAME LEASE RENEW_DEADLINE RETRY")
	}
	ctrl.SetLogger(logr.Discard())
	duration := func(text string) time.Duration { return must(time.ParseDuration(text)) }
	times := timing{duration(os.Args[3]), duration(os.Args[4]), duration(os.Args[5])}
	run := map[string]func(context.Context, *rest.Config, string, timing){
		"client-go":          elect,
		"controller-runtime": manage,
	}[os.Args[1]]
	if run == nil {
		log.Fatalf("no contender is called %q", os.Args[1])
	}
	run(ctrl.SetupSignalHandler(), ctrl.GetConfigOrDie(), os.Args[2], times)
}

func elect(ctx context.Context, config *rest.Config, name string, times timing) {
	identity := resourcelock.ResourceLockConfig{Identity: fmt.Sprint("go-", os.Getpid())}
	lock := must(resourcelock.NewFromKubeconfig(
		resourcelock.LeasesResourceLock, "default", name, identity, config, times.renewDeadline))
	say("ready", "-")
	leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock:            lock,
		LeaseDuration:   times.lease,
		RenewDeadline:   times.renewDeadline,
		RetryPeriod:     times.retry,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { say("start", "lead") },
			OnStoppedLeading: func() { say("end", "lead") },
		},
	})
}

// manage runs a controller of ConfigMaps, with a warm standby and a Lease that is released.
func manage(ctx context.Context, config *rest.Config, name string, times timing) {
	manager := must(ctrl.NewManager(config, ctrl.Options{
		LeaderElection:                true,
		LeaderElectionID:              name,
		LeaderElectionNamespace:       "default",
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 &times.lease,
		RenewDeadline:                 &times.renewDeadline,
		RetryPeriod:                   &times.retry,
		Metrics:                       server.Options{BindAddress: "0"},
	}))
	handler := reconcile.Func(func(_ context.Context, key reconcile.Request) (reconcile.Result, error) {
		say("start", key.Name)
		return reconcile.Result{}, nil
	})
	warm := true
	builder := ctrl.NewControllerManagedBy(manager).For(&corev1.ConfigMap{})
	must(builder.WithOptions(controller.Options{EnableWarmup: &warm}).Build(handler))
	go func() {
		manager.GetCache().WaitForCacheSync(ctx)
		say("ready", "-")
	}()
	must(struct{}{}, manager.Start(ctx))
}

func say(what, key string) {
	fmt.Println(what, key, time.Now().UnixMicro())
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
