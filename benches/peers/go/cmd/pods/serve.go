package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"runtime/debug"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"peers/podserver"
)

// serve prints its URL and the digests of each phase. Then it takes one client after another.
func serve(cluster *podserver.Cluster, updates, rollouts, changed int) {
	if !podserver.EncodesAsRecorded() {
		log.Fatal("this k8s.io/api does not encode the recorded Pod as the real server did")
	}
	// Nearly all of the heap is prepared bytes, which stay.
	debug.SetGCPercent(25)
	history := podserver.NewHistory(cluster, updates, rollouts, changed)
	debug.FreeOSMemory()

	var replay atomic.Pointer[podserver.Replay]
	rewind := func() { replay.Store(podserver.NewReplay(history, func() { fmt.Println("relisting") })) }
	rewind()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	http.HandleFunc("GET /api/v1/pods", func(w http.ResponseWriter, r *http.Request) { replay.Load().ServeHTTP(w, r) })
	go func() { log.Fatal(http.Serve(listener, nil)) }()

	fmt.Printf("url http://%s\n", listener.Addr())
	for _, digests := range history.Digests() {
		fmt.Println("digests", digests)
	}
	for command := range commands() {
		switch command {
		case "rewind":
			rewind()
			fmt.Println("rewound")
		case "update":
			replay.Load().Update()
		case "expire":
			replay.Load().Expire()
		default:
			log.Fatalf("no command is called %q", command)
		}
	}
}

// load writes each Pod as a ReplicaSet's controller and then a kubelet would, and prints the
// digests of what the server made of them.
func load(api rest.Interface, cluster *podserver.Cluster) {
	const writers = 8
	var (
		group   sync.WaitGroup
		lock    sync.Mutex
		digests podserver.Digests
	)
	for writer := range writers {
		group.Go(func() {
			for index := writer; index < cluster.Size(); index += writers {
				pod := create(api, cluster.Pod(index, 0))
				lock.Lock()
				digests.Add(podserver.DigestsOf(pod))
				lock.Unlock()
			}
		})
	}
	group.Wait()
	fmt.Println("digests", digests)
}

func create(api rest.Interface, pod *corev1.Pod) *corev1.Pod {
	write := func(request *rest.Request, manager string, pod *corev1.Pod) (*corev1.Pod, error) {
		written := new(corev1.Pod)
		request = request.Namespace(pod.Namespace).Resource("pods").Param("fieldManager", manager)
		return written, request.Body(pod).Do(context.Background()).Into(written)
	}
	pod.UID, pod.ResourceVersion, pod.ManagedFields = "", "", nil
	created, err := write(api.Post(), "kube-controller-manager", pod)
	if apierrors.IsNotFound(err) {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: pod.Namespace}}
		err = api.Post().Resource("namespaces").Body(namespace).Do(context.Background()).Error()
		if !apierrors.IsAlreadyExists(err) {
			check(err)
		}
		created, err = write(api.Post(), "kube-controller-manager", pod)
	}
	check(err)
	created.Status = pod.Status
	return must(write(api.Put().Name(pod.Name).SubResource("status"), "kubelet", created))
}
