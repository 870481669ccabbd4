package main

import (
	"fmt"
	"maps"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A child's mutate leaves the server's defaults in place, so an unchanged child needs no update.
type child struct {
	object client.Object
	mutate func()
}

func childrenOf(shop *Shop) []child {
	named := func(suffix string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: shop.Namespace, Name: shop.Name + suffix}
	}
	account := &corev1.ServiceAccount{ObjectMeta: named("")}
	settings := &corev1.ConfigMap{ObjectMeta: named("-settings")}
	catalogue := &corev1.ConfigMap{ObjectMeta: named("-catalogue")}
	deployment := &appsv1.Deployment{ObjectMeta: named("")}
	service := &corev1.Service{ObjectMeta: named("")}
	return []child{
		{account, func() { account.AutomountServiceAccountToken = new(false) }},
		{settings, func() { settings.Data = maps.Clone(shop.Spec.Settings) }},
		{catalogue, func() { catalogue.Data = catalogueOf(shop) }},
		{deployment, func() { mutateDeployment(&deployment.Spec, shop) }},
		{service, func() { mutateService(&service.Spec, shop) }},
	}
}

func selectorOf(shop *Shop) map[string]string {
	return map[string]string{"app.kubernetes.io/name": "shop", "app.kubernetes.io/instance": shop.Name}
}

func withLabels(labels map[string]string, shop *Shop) map[string]string {
	if labels == nil {
		labels = map[string]string{}
	}
	labels["app.kubernetes.io/name"] = "shop"
	labels["app.kubernetes.io/instance"] = shop.Name
	labels["app.kubernetes.io/part-of"] = "storefront"
	return labels
}

func catalogueOf(shop *Shop) map[string]string {
	var rows strings.Builder
	for _, product := range shop.Spec.Products {
		fmt.Fprintf(&rows, "%s,%s,%d\n", product.SKU, product.Title, product.Cents)
	}
	return map[string]string{"products.csv": rows.String()}
}

func mutateService(spec *corev1.ServiceSpec, shop *Shop) {
	spec.Selector = selectorOf(shop)
	spec.Ports = []corev1.ServicePort{
		{Name: "http", Port: 80, TargetPort: intstr.FromString("http"), Protocol: corev1.ProtocolTCP},
		{Name: "metrics", Port: 9090, TargetPort: intstr.FromString("metrics"), Protocol: corev1.ProtocolTCP},
	}
}

func mutateDeployment(spec *appsv1.DeploymentSpec, shop *Shop) {
	spec.Replicas = new(shop.Spec.Replicas)
	spec.Selector = &metav1.LabelSelector{MatchLabels: selectorOf(shop)}
	spec.Template.Labels = withLabels(spec.Template.Labels, shop)
	pod := &spec.Template.Spec
	pod.ServiceAccountName = shop.Name
	if len(pod.Containers) != 1 {
		pod.Containers = make([]corev1.Container, 1)
	}
	mutateContainer(&pod.Containers[0], shop)
	volume := func(name string) corev1.Volume {
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{
				LocalObjectReference: corev1.LocalObjectReference{Name: shop.Name + "-" + name},
				DefaultMode:          new(corev1.ConfigMapVolumeSourceDefaultMode),
			},
		}}
	}
	pod.Volumes = []corev1.Volume{volume("settings"), volume("catalogue")}
}

func mutateContainer(container *corev1.Container, shop *Shop) {
	container.Name = "web"
	container.Image = shop.Spec.Image
	container.Args = []string{"serve", "--port=8080", "--metrics-port=9090"}
	container.Env = []corev1.EnvVar{
		{Name: "SHOP_NAME", Value: shop.Name},
		{Name: "SHOP_DOMAIN", Value: shop.Spec.Domain},
		{Name: "SETTINGS_DIR", Value: "/etc/shop/settings"},
		{Name: "CATALOGUE_DIR", Value: "/etc/shop/catalogue"},
	}
	container.Ports = []corev1.ContainerPort{
		{Name: "http", ContainerPort: 8080, Protocol: corev1.ProtocolTCP},
		{Name: "metrics", ContainerPort: 9090, Protocol: corev1.ProtocolTCP},
	}
	container.Resources.Requests = amounts("100m", "128Mi")
	container.Resources.Limits = amounts("1", "512Mi")
	container.ReadinessProbe = withPath(container.ReadinessProbe, "/readyz")
	container.LivenessProbe = withPath(container.LivenessProbe, "/healthz")
	container.VolumeMounts = []corev1.VolumeMount{
		{Name: "settings", MountPath: "/etc/shop/settings", ReadOnly: true},
		{Name: "catalogue", MountPath: "/etc/shop/catalogue", ReadOnly: true},
	}
}

func amounts(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{"cpu": resource.MustParse(cpu), "memory": resource.MustParse(memory)}
}

func withPath(probe *corev1.Probe, path string) *corev1.Probe {
	if probe == nil || probe.HTTPGet == nil {
		probe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{}}}
	}
	probe.HTTPGet.Path = path
	probe.HTTPGet.Port = intstr.FromString("http")
	return probe
}
