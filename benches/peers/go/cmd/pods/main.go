// Command pods is the Go half of the end-to-end benchmark. The Rust program of the same name runs
// it, sends it commands a line at a time, and reads its answers.
//
//	pods serve CLUSTER PODS UPDATES ROLLOUTS CHANGED      replays Pods on loopback
//	pods load KUBECONFIG CLUSTER PODS                     creates them on a real server
//	pods client ENCODING FORM LISTS SERVER CHANGES...     runs client-go's informer
package main

import (
	"bufio"
	"iter"
	"log"
	"os"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"peers/podserver"
)

func main() {
	switch a := os.Args[1:]; {
	case len(a) == 6 && a[0] == "serve":
		serve(podserver.NewCluster(a[1], number(a[2])), number(a[3]), number(a[4]), number(a[5]))
	case len(a) == 4 && a[0] == "load":
		load(connect(a[1], "protobuf"), podserver.NewCluster(a[2], number(a[3])))
	case len(a) > 5 && a[0] == "client":
		client(connect(a[4], a[1]), a[2], a[3], a[5:])
	default:
		log.Fatal("expected serve, load or client, and its arguments")
	}
}

// connect takes a URL, or the path of a kubeconfig.
func connect(server, encoding string) *rest.RESTClient {
	config := &rest.Config{Host: server}
	if !strings.HasPrefix(server, "http://") {
		config = must(clientcmd.RESTConfigFromKubeConfig(must(os.ReadFile(server))))
	}
	scheme := runtime.NewScheme()
	check(corev1.AddToScheme(scheme))
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	// Neither a rate limit nor gzip would help it on loopback.
	config.QPS, config.DisableCompression = -1, true
	if encoding == "protobuf" {
		config.ContentType = runtime.ContentTypeProtobuf
	}
	return must(rest.RESTClientFor(config))
}

// commands ends when standard input does.
func commands() iter.Seq[string] {
	return func(yield func(string) bool) {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan() && yield(lines.Text()); {
		}
	}
}

func number(text string) int { return must(strconv.Atoi(text)) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
