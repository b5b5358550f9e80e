package envoyconfig

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// matchProblems finds the parts of an object's match that were written without a value. Each makes
// the match select more proxies than its author is likely to mean.
//
// The CRD refuses a mapping that is empty. It cannot see a key that kubectl has dropped, but the
// copy of the manifest that kubectl keeps in an annotation still has that key.
func matchProblems(name string, o *Object, manifest string) config.Problems {
	var applied struct{ Spec json.RawMessage }
	_ = json.Unmarshal([]byte(manifest), &applied) // without a copy there is nothing to compare
	stored, written := matchOf([]byte(o.Spec)), matchOf(applied.Spec)

	var problems config.Problems
	severity := config.Error
	var visit func(path string, stored, written map[string]any)
	visit = func(path string, stored, written map[string]any) {
		keys := slices.Concat(slices.Collect(maps.Keys(stored)), slices.Collect(maps.Keys(written)))
		for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
			value, isStored := stored[key]
			mapping, isMapping := value.(map[string]any)
			writtenMapping, _ := written[key].(map[string]any)
			switch {
			case isMapping && len(mapping) == 0:
				severity = config.Warning // the object is older than the CRD's rule, and keeps its meaning
				fallthrough
			case value == nil && (isStored || written[key] == nil):
				problems = append(problems, config.Problem{
					Path: path + "." + key, Message: "it is empty, so it rules out no proxy", Suggestion: "give it a value, or leave it out",
				})
			case isMapping:
				visit(path+"."+key, mapping, writtenMapping)
			}
		}
	}
	visit("spec", stored, written)

	if last := o.Status.LastAccepted; last != nil && len(problems) > 0 && reflect.DeepEqual(matchOf([]byte(last.Spec)), stored) {
		severity = config.Warning // these proxies have the object's resources already
	}
	for i := range problems {
		problems[i].File, problems[i].Severity = name, severity
	}
	if match, _ := stored["match"].(map[string]any); hasNumber(match["version"]) {
		problems = append(problems, config.Problem{
			Severity: config.Error, Position: config.Position{File: name}, Path: "spec.match.version",
			Message: "it is a number, and as a number 1.40 is 1.4", Suggestion: "put it in quotes",
		})
	}
	return problems
}

func hasNumber(value any) bool {
	list, _ := value.([]any)
	_, isNumber := value.(float64)
	return isNumber || slices.ContainsFunc(list, hasNumber)
}

// matchOf returns a spec with no key but "match".
func matchOf(spec []byte) map[string]any {
	var fields map[string]json.RawMessage
	var match any
	if json.Unmarshal(spec, &fields) != nil || json.Unmarshal(fields["match"], &match) != nil {
		return nil
	}
	return map[string]any{"match": match}
}
