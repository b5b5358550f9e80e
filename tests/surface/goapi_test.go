package surface_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/surface"
	"github.com/xdspilot/xdspilot/tests/tools"
)

func TestSurfaceOfGoPackages(t *testing.T) {
	files := slices.DeleteFunc(sources(t, "discovery", "krt", "pilot", "publish", "pushqueue"), func(file source) bool {
		return slices.Contains(strings.Split(file.dir, "/"), "internal")
	})
	// An exported type also offers the methods of the hidden types that it embeds.
	direct := surfaceOf(files, nil)
	surface.Record(t, "go", surfaceOf(files, func(dir, receiver string) bool {
		return slices.ContainsFunc(direct, func(line string) bool {
			return strings.HasPrefix(line, dir+": ") && strings.HasSuffix(strings.ReplaceAll(line, "*", ""), " embeds "+receiver)
		})
	}))
}

func surfaceOf(files []source, embedded func(dir, receiver string) bool) (lines []string) {
	for _, file := range files {
		visible := func(receiver string) bool {
			receiver = strings.TrimPrefix(receiver, "*")
			return token.IsExported(receiver) || embedded != nil && embedded(file.dir, receiver)
		}
		for _, decl := range file.Decls {
			for _, line := range exported(decl, visible) {
				lines = append(lines, file.dir+": "+line)
			}
		}
	}
	return lines
}

type source struct {
	*ast.File
	dir string // from the root of the checkout
}

// sources parses the files under some folders, tests aside. Reading syntax
// alone takes milliseconds, where checking types would compile everything.
func sources(t *testing.T, folders ...string) []source {
	t.Helper()
	var files []source
	for _, folder := range folders {
		err := filepath.WalkDir(filepath.Join(tools.Root(), folder), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			if err != nil {
				return err
			}
			dir, err := filepath.Rel(tools.Root(), filepath.Dir(path))
			files = append(files, source{file, filepath.ToSlash(dir)})
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return files
}

// exported gives a line for each name of a declaration that another package can use.
func exported(decl ast.Decl, visible func(receiver string) bool) []string {
	var lines []string
	switch decl := decl.(type) {
	case *ast.FuncDecl:
		receiver := ""
		if decl.Recv != nil {
			receiver = "(" + types.ExprString(decl.Recv.List[0].Type) + ") "
		}
		if decl.Name.IsExported() && (receiver == "" || visible(types.ExprString(decl.Recv.List[0].Type))) {
			lines = append(lines, "func "+receiver+decl.Name.Name+signature(decl.Type))
		}
	case *ast.GenDecl:
		valueType := "" // a constant without a value repeats the type above it
		for _, spec := range decl.Specs {
			switch spec := spec.(type) {
			case *ast.TypeSpec:
				if spec.Name.IsExported() {
					lines = append(lines, exportedType(spec)...)
				}
			case *ast.ValueSpec:
				if spec.Type != nil {
					valueType = " " + types.ExprString(spec.Type)
				} else if spec.Values != nil {
					valueType = ""
				}
				for _, name := range spec.Names {
					if name.IsExported() {
						lines = append(lines, fmt.Sprintf("%s %s%s", decl.Tok, name, valueType))
					}
				}
			}
		}
	}
	return lines
}

func exportedType(spec *ast.TypeSpec) []string {
	head := "type " + spec.Name.Name + typeParameters(spec.TypeParams)
	var members *ast.FieldList
	switch kind := spec.Type.(type) {
	case *ast.StructType:
		head, members = head+" struct", kind.Fields
	case *ast.InterfaceType:
		head, members = head+" interface", kind.Methods
	default:
		if spec.Assign.IsValid() {
			head += " ="
		}
		return []string{head + " " + typeText(kind)}
	}
	lines := []string{head}
	for _, member := range members.List {
		if member.Names == nil {
			lines = append(lines, head+", embeds "+typeText(member.Type))
		}
		for _, name := range member.Names {
			if name.IsExported() {
				lines = append(lines, head+", "+name.Name+" "+typeText(member.Type))
			}
		}
	}
	return lines
}

// typeText leaves out the names of parameters, which callers cannot depend on.
func typeText(expr ast.Expr) string {
	if function, ok := expr.(*ast.FuncType); ok {
		return "func" + signature(function)
	}
	return types.ExprString(expr)
}

func signature(function *ast.FuncType) string {
	text := typeParameters(function.TypeParams) + "(" + typeList(function.Params) + ")"
	if function.Results != nil {
		text += " (" + typeList(function.Results) + ")"
	}
	return text
}

func typeList(fields *ast.FieldList) string {
	var list []string
	for _, field := range fields.List {
		list = append(list, slices.Repeat([]string{typeText(field.Type)}, max(1, len(field.Names)))...)
	}
	return strings.Join(list, ", ")
}

func typeParameters(fields *ast.FieldList) string {
	if fields == nil {
		return ""
	}
	var list []string
	for _, field := range fields.List {
		for _, name := range field.Names {
			list = append(list, name.Name+" "+typeText(field.Type))
		}
	}
	return "[" + strings.Join(list, ", ") + "]"
}
