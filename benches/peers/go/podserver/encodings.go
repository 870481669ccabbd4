package podserver

import (
	"encoding/binary"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// An encoding puts prepared objects into lists and events, without encoding them again.
type encoding interface {
	listType() string
	watchType() string
	list(meta metav1.ListMeta, items []*object) parts
	event(change watch.EventType, kind string, o *object) parts
}

// parts are bytes to be sent one after another.
type parts [][]byte

func text(s string) parts { return parts{[]byte(s)} }

func (p parts) size() (size int) {
	for _, part := range p {
		size += len(part)
	}
	return size
}

func (p parts) join(buffer []byte) []byte {
	for _, part := range p {
		buffer = append(buffer, part...)
	}
	return buffer
}

type jsonEncoding struct{}

func (jsonEncoding) listType() string  { return runtime.ContentTypeJSON }
func (jsonEncoding) watchType() string { return runtime.ContentTypeJSON }

func (jsonEncoding) list(meta metav1.ListMeta, items []*object) parts {
	list := text(`{"kind":"PodList","apiVersion":"v1","metadata":` + string(must(json.Marshal(meta))) + `,"items":[`)
	for i, item := range items {
		if i > 0 {
			list = append(list, []byte(","))
		}
		list = append(list, item.json)
	}
	return append(list, []byte("]}\n"))
}

func (e jsonEncoding) event(change watch.EventType, kind string, o *object) parts {
	return slices.Concat(text(`{"type":"`+string(change)+`","object":`), e.withKind(kind, o), text("}\n"))
}

func (jsonEncoding) withKind(kind string, o *object) parts {
	return append(text(`{"kind":"`+kind+`","apiVersion":"v1",`), o.json[1:])
}

type protobufEncoding struct{}

func (protobufEncoding) listType() string  { return runtime.ContentTypeProtobuf }
func (protobufEncoding) watchType() string { return runtime.ContentTypeProtobuf + ";stream=watch" }

func (e protobufEncoding) list(meta metav1.ListMeta, items []*object) parts {
	list := field(1, parts{must(meta.Marshal())})
	for _, item := range items {
		list = append(list, field(2, parts{item.protobuf})...)
	}
	return e.withKind("PodList", list)
}

// event is a metav1.WatchEvent, after its length.
func (e protobufEncoding) event(change watch.EventType, kind string, o *object) parts {
	extension := field(1, e.withKind(kind, parts{o.protobuf}))
	event := slices.Concat(field(1, text(string(change))), field(2, extension))
	return append(parts{binary.BigEndian.AppendUint32(nil, uint32(event.size()))}, event...)
}

// withKind is a runtime.Unknown, after Kubernetes' magic number.
func (protobufEncoding) withKind(kind string, message parts) parts {
	typeMeta := slices.Concat(field(1, text("v1")), field(2, text(kind)))
	return slices.Concat(text("k8s\x00"), field(1, typeMeta), field(2, message), field(3, nil), field(4, nil))
}

// field is a protobuf field that holds bytes or a message.
func field(number byte, value parts) parts {
	const lengthDelimited = 2
	head := binary.AppendUvarint([]byte{number<<3 | lengthDelimited}, uint64(value.size()))
	return append(parts{head}, value...)
}
