package podserver

import (
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// listKeys names the fields that identify an element, for each list that the server merges by key.
var listKeys = map[string][]string{
	"ownerReferences": {"uid"}, "containers": {"name"}, "env": {"name"}, "volumes": {"name"},
	"volumeMounts": {"mountPath"}, "ports": {"containerPort", "protocol"},
}

// recordManagers rewrites the recorded managed fields for this Pod's spec and address.
func recordManagers(pod *corev1.Pod, at metav1.Time) {
	meta := metav1.ObjectMeta{
		GenerateName: pod.GenerateName, Labels: pod.Labels, Annotations: pod.Annotations,
		OwnerReferences: pod.OwnerReferences,
	}
	var written map[string]any
	check(json.Unmarshal(must(json.Marshal(corev1.Pod{ObjectMeta: meta, Spec: pod.Spec})), &written))
	delete(written, "status")
	// Admission and the scheduler set these, so no manager has them.
	for _, field := range []string{"nodeName", "tolerations", "priority", "preemptionPolicy"} {
		delete(written["spec"].(map[string]any), field)
	}
	fields := fieldsOf("", written)
	delete(fields, ".")

	controller, kubelet := &pod.ManagedFields[0], &pod.ManagedFields[1]
	controller.Time, kubelet.Time = &at, &at
	controller.FieldsV1.SetRawString(string(must(json.Marshal(fields))))
	kubelet.FieldsV1.SetRawString(strings.Replace(kubelet.FieldsV1.GetRawString(), template.Status.PodIP, pod.Status.PodIP, 1))
}

// fieldsOf returns the set of fields in a value, in the FieldsV1 form.
func fieldsOf(name string, value any) map[string]any {
	fields := map[string]any{}
	if members, isObject := value.(map[string]any); isObject && name != "ownerReferences" && name != "fieldRef" {
		for name, member := range members {
			fields["f:"+name] = fieldsOf(name, member)
		}
	} else if elements, isList := value.([]any); isList && listKeys[name] != nil {
		for _, element := range elements {
			key := map[string]any{}
			for _, field := range listKeys[name] {
				key[field] = element.(map[string]any)[field]
			}
			fields["k:"+string(must(json.Marshal(key)))] = fieldsOf(name, element)
		}
	}
	if len(fields) > 0 {
		fields["."] = struct{}{}
	}
	return fields
}

func check(err error) { must(0, err) }
