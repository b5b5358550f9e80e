package gate

import "fmt"

// fromFormat1 converts the journal in which format 1 of the state directory kept the documents.
// That format had two kinds of source, and only a Kubernetes object had a namespace.
func fromFormat1(records [][]byte) (map[string][]byte, error) {
	docs := map[string]storedDocument{}
	var holds []storedHold
	for i, data := range records {
		var record struct {
			Documents []storedDocument
			Removed   []string
			Holds     []storedHold // all of them
		}
		if err := decodeGob(data, &record); err != nil {
			return nil, fmt.Errorf("decoding record %d: %w", i+1, err)
		}
		for _, name := range record.Removed {
			delete(docs, name)
		}
		for _, d := range record.Documents {
			docs[d.Name] = d
		}
		holds = record.Holds
	}
	kindOf := func(name string) string {
		if docs[name].Namespace != "" {
			return "kubernetes"
		}
		return "files"
	}
	for i := range holds {
		holds[i].Kind = kindOf(holds[i].Name)
	}
	values := map[string][]byte{holdsKey: encodeGob(holds)}
	for name, d := range docs {
		d.Kind = kindOf(name)
		values[docID{d.Kind, name}.storageKey()] = encodeGob(d)
	}
	return values, nil
}
