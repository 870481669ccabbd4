package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"syscall"

	"github.com/klauspost/compress/zstd"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"peers/podserver"
)

// client mirrors the Rust clients, whose commands src/bin/pods/client/mod.rs describes.
func client(api rest.Interface, form, lists string, changes []string) {
	var source cache.ListerWatcher = cache.NewListWatchFromClient(api, "pods", "", fields.Everything())
	if lists == "paged" {
		source = neverStreams{source.(*cache.ListWatch)}
	}
	informer := cache.NewSharedIndexInformer(source, &corev1.Pod{}, 0, cache.Indexers{})
	switch form {
	case "trimmed":
		check(informer.SetTransform(trim))
	case "slim":
		check(informer.SetTransform(slim))
	case "packed":
		check(informer.SetTransform(pack))
	}
	h := new(handler)
	for _, count := range changes {
		h.changesLeft = append(h.changesLeft, number(count))
	}
	must(informer.AddEventHandler(h))

	fmt.Println("pid", os.Getpid())
	for command := range commands() {
		switch command {
		case "start":
			go informer.RunWithContext(context.Background())
		case "cpu":
			var usage syscall.Rusage
			check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
			fmt.Println("cpu", usage.Utime.Nano()+usage.Stime.Nano())
		case "settle":
			// The second collection frees what the first took out of sync.Pools.
			debug.FreeOSMemory()
			debug.FreeOSMemory()
			fmt.Println("settled")
		case "digest":
			fmt.Println("digest", digest(informer.GetStore()))
		default:
			log.Fatalf("no command is called %q", command)
		}
	}
}

type neverStreams struct{ *cache.ListWatch }

func (neverStreams) IsWatchListSemanticsUnSupported() bool { return true }

func trim(object any) (any, error) {
	object.(*corev1.Pod).ManagedFields = nil
	return object, nil
}

// slimPod embeds no ObjectMeta, which alone is larger than the fields that it keeps.
type slimPod struct{ podserver.Slim }

func (p *slimPod) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name, ResourceVersion: p.Version}
}

// slim is also given objects that it has already transformed.
func slim(object any) (any, error) {
	if pod, isWhole := object.(*corev1.Pod); isWhole {
		return &slimPod{podserver.SlimOf(pod)}, nil
	}
	return object, nil
}

// packedPod keeps a whole Pod as compressed protobuf, and has at hand what the Rust client has.
type packedPod struct {
	slimPod
	labels map[string]string
	owners []metav1.OwnerReference
	packed []byte
}

var (
	encoder = must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1)))
	decoder = must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(1)))
)

func pack(object any) (any, error) {
	if pod, isWhole := object.(*corev1.Pod); isWhole {
		packed := bytes.Clone(encoder.EncodeAll(must(pod.Marshal()), nil))
		return &packedPod{slimPod{podserver.SlimOf(pod)}, pod.Labels, pod.OwnerReferences, packed}, nil
	}
	return object, nil
}

func (p *packedPod) unpack() *corev1.Pod {
	pod := new(corev1.Pod)
	check(pod.Unmarshal(must(decoder.DecodeAll(p.packed, nil))))
	return pod
}

func fieldsOf(object any) podserver.Slim {
	switch object := object.(type) {
	case *corev1.Pod:
		return podserver.SlimOf(object)
	case *packedPod:
		return object.Slim
	case cache.DeletedFinalStateUnknown:
		return fieldsOf(object.Obj)
	}
	return object.(*slimPod).Slim
}

func digest(store cache.Store) (sum uint64) {
	for _, object := range store.List() {
		switch object := object.(type) {
		case *corev1.Pod:
			sum += podserver.Digest(object)
		case *packedPod:
			sum += podserver.Digest(object.unpack())
		default:
			sum += fieldsOf(object).Digest()
		}
	}
	return sum
}

// A handler reads a few fields of each change, and says when it has seen the last of a phase.
type handler struct {
	changesLeft []int
	read        int
}

func (h *handler) OnAdd(object any, _ bool) { h.handle(object) }
func (h *handler) OnDelete(object any)      { h.handle(object) }

// OnUpdate is also called for each object that a relist finds unchanged.
func (h *handler) OnUpdate(old, object any) {
	if fieldsOf(old).Version != fieldsOf(object).Version {
		h.handle(object)
	}
}

func (h *handler) handle(object any) {
	pod := fieldsOf(object)
	h.read += len(pod.Node) + len(pod.Phase) + len(pod.IP) + len(pod.Owner)
	if h.changesLeft[0]--; h.changesLeft[0] == 0 {
		h.changesLeft = h.changesLeft[1:]
		fmt.Println("done")
	}
}
