package targets

import (
	"fmt"
	"strings"
)

// zeroIsHarmless lists the replicas fields for which 0 is known to mean the same
// as unset. For most operators it would stop the workload. The list changes only
// the advice, never how a target is resolved.
var zeroIsHarmless = map[string]bool{"VMAgent.operator.victoriametrics.com.spec.shardCount": true}

// HarmlessZero reports whether the field of a ScaleFieldUnset block may be set to 0.
func HarmlessZero(owner Ref, field string) bool {
	return zeroIsHarmless[owner.GroupKind().String()+field]
}

func fieldRemedy(owner Ref, field string) string {
	name := field[strings.LastIndex(field, ".")+1:]
	if HarmlessZero(owner, field) {
		return fmt.Sprintf("Set %s: 0, which changes no workload; 1 would rename it.", name)
	}
	return fmt.Sprintf("Set %s to the number that is in effect now.", name)
}

// Rival is a VPA as the stock updater sees it when several have one target.
type Rival struct {
	Name    string
	Mode    string
	Created int64
}

// Outranked returns the block for a VPA that loses to one of the rivals with the
// same target. The oldest wins, then the first by name.
func Outranked(own Rival, rivals []Rival) Block {
	winner := own
	for _, rival := range rivals {
		// The updater does not see Initial VPAs; the admission controller does.
		competes := rival.Mode != "Off" && (rival.Mode != "Initial" || own.Mode == "Initial")
		if competes && (rival.Created < winner.Created || rival.Created == winner.Created && rival.Name < winner.Name) {
			winner = rival
		}
	}
	if winner == own {
		return Block{}
	}
	return Block{Reason: "OtherVPA", Message: fmt.Sprintf(
		"The stock updater follows VPA %s, which has the same target and came first. Delete one of the two, or set its updateMode to Off.", winner.Name)}
}
