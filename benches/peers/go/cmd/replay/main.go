// Command replay runs scripts on one of client-go's queues and prints what a handler is told.
//
// Each line of input is a script, with semicolons between its steps. Each line of output has the
// calls of every pop, with semicolons between the pops, then "=" and the final store. An object is
// written "key.identity.version.copy". On a queue that pops batches, each pop drains the queue.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"peers/informer"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: replay SETUP < scripts")
	}
	scripts := bufio.NewScanner(os.Stdin)
	for scripts.Scan() {
		trace, err := replay(os.Args[1], scripts.Text())
		if err != nil {
			log.Fatalf("%s: %v", scripts.Text(), err)
		}
		fmt.Println(trace)
	}
	if err := scripts.Err(); err != nil {
		log.Fatal(err)
	}
}

// sortedStore picks one of the orders that Go's maps allow, so that a script has one outcome.
type sortedStore struct{ cache.Store }

func (s sortedStore) ListKeys() []string {
	return slices.Sorted(slices.Values(s.Store.ListKeys()))
}

func (s sortedStore) List() (objects []any) {
	for _, key := range s.ListKeys() {
		object, _, _ := s.GetByKey(key)
		objects = append(objects, object)
	}
	return objects
}

func (s sortedStore) Transaction(writes ...cache.Transaction) *cache.TransactionError {
	return s.Store.(cache.TransactionStore).Transaction(writes...)
}

func replay(setup, script string) (string, error) {
	store := sortedStore{informer.NewStore()}
	subject, err := informer.New(setup, store)
	if err != nil {
		return "", err
	}
	// A closed queue still takes writes, and its Pop returns rather than waits when it is empty.
	subject.Queue.Close()

	var handler recorder
	var pops []string
	consume := subject.Consumer(&handler)
	pop := func() bool {
		handler.calls = nil
		for consume() && subject.Batches() {
		}
		pops = append(pops, strings.Join(handler.calls, ","))
		return len(handler.calls) > 0
	}
	for step := range strings.SplitSeq(script, ";") {
		if step == "pop" {
			pop()
		} else if err := write(subject.Queue, step); err != nil {
			return "", err
		}
	}
	for pop() {
	}

	var stored []string
	for _, object := range store.List() {
		stored = append(stored, format(object))
	}
	return strings.Join(pops, ";") + "=" + strings.Join(stored, " "), nil
}

func write(queue cache.Queue, step string) error {
	verb, operands, _ := strings.Cut(step, " ")
	var objects []any
	for text := range strings.FieldsSeq(operands) {
		fields := strings.Split(text, ".")
		if len(fields) != 4 {
			return fmt.Errorf("%q is not an object", text)
		}
		objects = append(objects, &metav1.ObjectMeta{
			Name:            fields[0],
			UID:             types.UID(fields[1]),
			ResourceVersion: fields[2],
			Annotations:     map[string]string{"copy": fields[3]},
		})
	}
	switch single := len(objects) == 1; {
	case verb == "add" && single:
		return queue.Add(objects[0])
	case verb == "update" && single:
		return queue.Update(objects[0])
	case verb == "delete" && single:
		return queue.Delete(objects[0])
	case verb == "replace":
		return queue.Replace(objects, "")
	case verb == "resync":
		return queue.Resync()
	}
	return fmt.Errorf("%q is not a step", step)
}

func format(object any) string {
	meta := object.(*metav1.ObjectMeta)
	return fmt.Sprintf("%s.%s.%s.%s", meta.Name, meta.UID, meta.ResourceVersion, meta.Annotations["copy"])
}

type recorder struct{ calls []string }

func (r *recorder) OnAdd(object any, _ bool) {
	r.calls = append(r.calls, "add "+format(object))
}

func (r *recorder) OnUpdate(old, current any) {
	r.calls = append(r.calls, "update "+format(old)+" "+format(current))
}

func (r *recorder) OnDelete(object any) {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		r.calls = append(r.calls, "tombstone "+format(tombstone.Obj))
	} else {
		r.calls = append(r.calls, "delete "+format(object))
	}
}
