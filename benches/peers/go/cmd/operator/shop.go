package main

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Shop is the custom resource.
type Shop struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              ShopSpec   `json:"spec"`
	Status            ShopStatus `json:"status,omitzero"`
}

type ShopSpec struct {
	Image    string            `json:"image"`
	Replicas int32             `json:"replicas"`
	Domain   string            `json:"domain"`
	Settings map[string]string `json:"settings"`
	Products []Product         `json:"products"`
}

type Product struct {
	SKU   string `json:"sku"`
	Title string `json:"title"`
	Cents int64  `json:"cents"`
}

type ShopStatus struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

type ShopList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Shop `json:"items"`
}

func addShopTo(scheme *runtime.Scheme) {
	version := schema.GroupVersion{Group: "example.com", Version: "v1"}
	scheme.AddKnownTypes(version, &Shop{}, &ShopList{})
	metav1.AddToGroupVersion(scheme, version)
}

func (shop *Shop) copyInto(out *Shop) {
	*out = *shop
	shop.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Settings = maps.Clone(shop.Spec.Settings)
	out.Spec.Products = slices.Clone(shop.Spec.Products)
	out.Status.Conditions = slices.Clone(shop.Status.Conditions)
}

func (shop *Shop) DeepCopyObject() runtime.Object {
	out := new(Shop)
	shop.copyInto(out)
	return out
}

func (list *ShopList) DeepCopyObject() runtime.Object {
	out := &ShopList{TypeMeta: list.TypeMeta, Items: make([]Shop, len(list.Items))}
	list.ListMeta.DeepCopyInto(&out.ListMeta)
	for i := range list.Items {
		list.Items[i].copyInto(&out.Items[i])
	}
	return out
}
