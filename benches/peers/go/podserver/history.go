package podserver

import (
	"bytes"
	"encoding/json"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// An object is one version of a Pod, ready to send. Its encodings name no kind, as in a list.
type object struct {
	key            string
	version        int
	json, protobuf []byte
	digests        Digests
}

// A snapshot is the collection at one version, in the order of its keys.
type snapshot struct {
	version int
	objects []*object
}

// A History is all that the server will ever send.
type History struct {
	first, updated, last snapshot
	// updates lead from first to updated. What leads from there to last, no watch is told.
	updates []*object
}

// NewHistory makes count Pods, and updates that many different ones once each. After that, as
// many as changed are updated again, and as many others are deleted.
func NewHistory(count, updates, changed int) *History {
	version := firstVersion + count
	pods := encodeAll(count, func(i int) *corev1.Pod { return Pod(i, count) })
	restart := func(indexes []int) []*object {
		objects := encodeAll(len(indexes), func(i int) *corev1.Pod {
			return restarted(Pod(indexes[i], count), version+1+i)
		})
		for i, index := range indexes {
			pods[index] = objects[i]
		}
		version += len(indexes)
		return objects
	}

	h := &History{first: newSnapshot(version, pods)}
	h.updates = restart(seeded(count, 4).Perm(count)[:updates])
	h.updated = newSnapshot(version, pods)
	missed := seeded(count, 5).Perm(count)
	restart(missed[:changed])
	for _, index := range missed[changed : 2*changed] {
		pods[index] = nil
	}
	h.last = newSnapshot(version+changed, pods)
	return h
}

// Digests returns those of the first list, of the state after the updates, and of the last list.
func (h *History) Digests() (digests [3]Digests) {
	for i, s := range []snapshot{h.first, h.updated, h.last} {
		for _, o := range s.objects {
			digests[i].Add(o.digests)
		}
	}
	return digests
}

func newSnapshot(version int, pods []*object) snapshot {
	objects := slices.DeleteFunc(slices.Clone(pods), func(o *object) bool { return o == nil })
	slices.SortFunc(objects, func(a, b *object) int { return strings.Compare(a.key, b.key) })
	return snapshot{version, objects}
}

func encodeAll(count int, pod func(i int) *corev1.Pod) []*object {
	objects, workers := make([]*object, count), runtime.GOMAXPROCS(0)
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			for i := worker; i < count; i += workers {
				objects[i] = encode(pod(i))
			}
		})
	}
	group.Wait()
	return objects
}

func encode(pod *corev1.Pod) *object {
	return &object{
		key:      pod.Namespace + "/" + pod.Name,
		version:  must(strconv.Atoi(pod.ResourceVersion)),
		json:     must(json.Marshal(pod)),
		protobuf: must(pod.Marshal()),
		digests:  DigestsOf(pod),
	}
}

// EncodesAsRecorded says whether the recorded Pod, decoded and encoded again, has the bytes that
// the real server sent. The order of members, for one, changes what a client's decoder has to do.
func EncodesAsRecorded() bool {
	return bytes.Equal(jsonEncoding{}.withKind("Pod", encode(template)).join(nil), bytes.TrimSpace(recorded))
}

// must is for conversions, which cannot fail on the objects of this package.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
