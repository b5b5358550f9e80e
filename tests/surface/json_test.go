package surface_test

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/types"
	"reflect"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/surface"
)

// Every tagged field is read by someone: a script, a dashboard, the Kubernetes
// API, or a later release that opens this one's state directory.
func TestSurfaceOfJSON(t *testing.T) {
	var lines []string
	for _, file := range sources(t, "discovery", "krt", "pilot", "tests/load") {
		owner := ""
		ast.Inspect(file.File, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.FuncDecl:
				owner = node.Name.Name
			case *ast.TypeSpec:
				owner = node.Name.Name
			case *ast.Field:
				if tag := jsonTag(node); tag != "" {
					lines = append(lines, fmt.Sprintf("%s: %s.%s %s", file.dir, owner, tag, types.ExprString(node.Type)))
				}
			}
			return true
		})
	}
	surface.Record(t, "json", lines)
}

// The page's script is checked against these declarations, so it cannot read a
// field that the server does not send.
func TestSurfaceOfPageTypes(t *testing.T) {
	var specs []*ast.TypeSpec
	values := make(map[string][]string) // of each named string type
	for _, file := range sources(t, "pilot/internal/api") {
		for node := range ast.Preorder(file.File) {
			switch spec := node.(type) {
			case *ast.TypeSpec:
				specs = append(specs, spec)
			case *ast.ValueSpec:
				if name, ok := spec.Type.(*ast.Ident); ok && len(spec.Values) == 1 {
					values[name.Name] = append(values[name.Name], types.ExprString(spec.Values[0]))
				}
			}
		}
	}

	text := "// Code generated from the Go package api by `make surface`. DO NOT EDIT.\n"
	for _, spec := range specs {
		if object, ok := spec.Type.(*ast.StructType); ok {
			text += typeScriptInterface(spec.Name.Name, object)
		} else {
			union := strings.Join(values[spec.Name.Name], " | ")
			text += fmt.Sprintf("\nexport type %s = %s;\n", spec.Name, cmp.Or(union, typeScript(spec.Type)))
		}
	}
	surface.Generated(t, "pilot/internal/admin/web/api.d.ts", text)
}

func typeScriptInterface(name string, object *ast.StructType) string {
	var extends, body string
	for _, field := range object.Fields.List {
		key, options, _ := strings.Cut(jsonTag(field), ",")
		switch {
		case field.Names == nil:
			extends = " extends " + typeScript(field.Type)
		case strings.HasPrefix(options, "omit"):
			body += fmt.Sprintf("  %s?: %s;\n", key, typeScript(field.Type))
		case key != "":
			body += fmt.Sprintf("  %s: %s;\n", key, typeScript(field.Type))
		}
	}
	return fmt.Sprintf("\nexport interface %s%s {\n%s}\n", name, extends, body)
}

func typeScript(expr ast.Expr) string {
	name := types.ExprString(expr)
	switch name {
	case "bool":
		return "boolean"
	case "int", "int64", "uint64", "float64":
		return "number"
	case "time.Time", "[]byte":
		return "string"
	case "json.RawMessage", "any":
		return "unknown"
	}
	switch expr := expr.(type) {
	case *ast.StarExpr:
		return typeScript(expr.X)
	case *ast.ArrayType:
		return typeScript(expr.Elt) + "[]"
	case *ast.MapType:
		return "Record<string, " + typeScript(expr.Value) + ">"
	}
	return name
}

func jsonTag(field *ast.Field) string {
	if field.Tag == nil {
		return ""
	}
	if tag := reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("json"); tag != "-" {
		return tag
	}
	return ""
}
