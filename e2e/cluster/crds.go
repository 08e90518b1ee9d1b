package cluster

import (
	"cmp"
	"fmt"
	"strings"
)

// CRD is a custom resource with no schema but its scale paths, which are those of
// a real operator.
type CRD struct {
	Group, Version, Kind, Plural string
	// Replicas is the spec field of /scale, or empty for no /scale.
	Replicas, Selector string
	ClusterScoped      bool
}

// VMAgent has a /scale that fails while shardCount is unset.
var VMAgent = CRD{Group: "operator.victoriametrics.com", Version: "v1beta1", Kind: "VMAgent", Replicas: ".spec.shardCount", Selector: ".status.selector"}

// Install creates a CRD, unless there is one of that name.
func (c *Cluster) Install(t T, crd CRD) {
	scale, scope := "", "Namespaced"
	if crd.Replicas != "" {
		scale = fmt.Sprintf("scale: {specReplicasPath: %s, statusReplicasPath: .status.replicas, labelSelectorPath: %s}", crd.Replicas, cmp.Or(crd.Selector, "null"))
	}
	if crd.ClusterScoped {
		scope = "Cluster"
	}
	c.Apply(t, "", fmt.Appendf(nil, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]s.%[2]s},
spec: {group: %[2]s, scope: %[3]s, names: {plural: %[1]s, kind: %[4]s}, versions: [{name: %[5]s, served: true, storage: true,
  subresources: {status: {}, %[6]s}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
		cmp.Or(crd.Plural, strings.ToLower(crd.Kind)+"s"), crd.Group, scope, crd.Kind, crd.Version, scale))
}

// Custom creates a custom resource, and publishes its selector unless that is empty.
func (n *Namespace) Custom(crd CRD, name string, owner Object, spec, selector string) Object {
	n.T.Helper()
	object := n.Create(owner, `{apiVersion: %s/%s, kind: %s, metadata: {name: %s}, spec: {%s}}`, crd.Group, crd.Version, crd.Kind, name, spec)
	if selector != "" {
		n.SetSelector(crd, object, selector)
	}
	return object
}

// SetSelector publishes a selector, as the resource's operator would.
func (n *Namespace) SetSelector(crd CRD, object Object, selector string) {
	n.T.Helper()
	path := strings.Split(crd.Selector, ".")[1:]
	n.Patch(object, "{"+strings.Join(path, ": {")+fmt.Sprintf(": %q", selector)+strings.Repeat("}", len(path)), "status")
}
