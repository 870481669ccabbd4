package podserver

import (
	"bufio"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// A Replay takes one client through a history. It answers lists and watches of all Pods.
type Replay struct {
	history          *History
	updated, expired chan struct{}
	onRelist         func()
}

// NewReplay starts at the first list. It calls onRelist when the client asks for the last one.
func NewReplay(history *History, onRelist func()) *Replay {
	return &Replay{history, make(chan struct{}), make(chan struct{}), onRelist}
}

// Update sends the updates.
func (r *Replay) Update() { close(r.updated) }

// Expire moves on to the last list, and ends the watch with a 410.
func (r *Replay) Expire() { close(r.expired) }

func (r *Replay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var e encoding = jsonEncoding{}
	if strings.HasPrefix(request.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
		e = protobufEncoding{}
	}
	if request.URL.Query().Get("watch") == "true" {
		r.watch(w, request, e)
	} else {
		r.list(w, request, e)
	}
}

func (r *Replay) list(w http.ResponseWriter, request *http.Request, e encoding) {
	query, now := request.URL.Query(), r.current()
	limit, _ := strconv.Atoi(query.Get("limit"))
	from, _ := strconv.Atoi(query.Get("continue"))
	// A list of one item only asks for the version.
	if from == 0 && limit != 1 && isClosed(r.expired) {
		r.onRelist()
	}

	meta := metav1.ListMeta{ResourceVersion: strconv.Itoa(now.version)}
	items := now.objects[from:]
	// At version 0 the real server answers from its cache, and ignores the limit.
	if 0 < limit && limit < len(items) && query.Get("resourceVersion") != "0" {
		meta.Continue, meta.RemainingItemCount = strconv.Itoa(from+limit), new(int64(len(items)-limit))
		items = items[:limit]
	}
	w.Header().Set("Content-Type", e.listType())
	body := bufio.NewWriterSize(w, 64<<10)
	for _, part := range e.list(meta, items) {
		body.Write(part)
	}
	body.Flush()
}

// watch writes each event as a chunk of its own. Like the real server, it flushes whenever no
// further event is waiting, which it takes to be so after each update.
func (r *Replay) watch(w http.ResponseWriter, request *http.Request, e encoding) {
	var buffer []byte
	send := func(change watch.EventType, kind string, o *object) {
		buffer = e.event(change, kind, o).join(buffer[:0])
		w.Write(buffer)
	}
	flush := w.(http.Flusher).Flush
	await := func(stage <-chan struct{}) bool {
		flush()
		select {
		case <-stage:
			return true
		case <-request.Context().Done():
			return false
		}
	}

	w.Header().Set("Content-Type", e.watchType())
	flush()
	query := request.URL.Query()
	version, _ := strconv.Atoi(query.Get("resourceVersion"))
	if query.Get("sendInitialEvents") == "true" {
		if isClosed(r.expired) {
			r.onRelist()
		}
		now := r.current()
		for _, o := range now.objects {
			send(watch.Added, "Pod", o)
		}
		version = now.version
		send(watch.Bookmark, "Pod", endOfInitialEvents(version))
	}
	if version == r.history.last.version {
		await(nil)
		return
	}

	if !await(r.updated) {
		return
	}
	for _, o := range r.history.updates {
		if o.version > version {
			send(o.change, "Pod", o)
			flush()
		}
	}
	if await(r.expired) {
		status := apierrors.NewResourceExpired("too old resource version").Status()
		send(watch.Error, "Status", &object{json: must(json.Marshal(status)), protobuf: must(status.Marshal())})
	}
}

func (r *Replay) current() snapshot {
	switch {
	case isClosed(r.expired):
		return r.history.last
	case isClosed(r.updated):
		return r.history.updated
	}
	return r.history.first
}

func endOfInitialEvents(version int) *object {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		ResourceVersion: strconv.Itoa(version),
		Annotations:     map[string]string{metav1.InitialEventsAnnotationKey: "true"},
	}}
	return &object{json: must(json.Marshal(pod)), protobuf: must(pod.Marshal())}
}

func isClosed(stage <-chan struct{}) bool {
	select {
	case <-stage:
		return true
	default:
		return false
	}
}
