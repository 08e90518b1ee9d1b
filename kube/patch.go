package kube

// PatchOp is one operation of a JSON patch.
type PatchOp struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// Add returns the operation that sets path to value.
func Add(path string, value any) PatchOp { return PatchOp{"add", path, value} }
