package cli

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// maxLoggedText bounds each text in a log line, in bytes. Proxies choose some of them.
const maxLoggedText = 2048

type logFlags struct{ level, format string }

func (f *logFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.level, "log-level", "info", "least `LEVEL` to log: debug, info, warn or error")
	flags.StringVar(&f.format, "log-format", "auto", "log `FORMAT`: console, json, or auto for console on a terminal")
}

func (f *logFlags) logger(w io.Writer) (*zap.Logger, zap.AtomicLevel, error) {
	level, err := zap.ParseAtomicLevel(f.level)
	if err != nil || level.Level() > zap.ErrorLevel {
		return nil, level, usageError("--log-level is %q; it must be debug, info, warn or error", f.level)
	}
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime, config.EncodeDuration = zapcore.RFC3339NanoTimeEncoder, zapcore.StringDurationEncoder
	var encoder zapcore.Encoder
	switch {
	case f.format == "console" || f.format == "auto" && isTerminal(w):
		config.EncodeTime, config.EncodeLevel = zapcore.TimeEncoderOfLayout("15:04:05.000"), zapcore.CapitalLevelEncoder
		if paletteFor(w).enabled {
			config.EncodeLevel = zapcore.CapitalColorLevelEncoder
		}
		config.ConsoleSeparator = " "
		encoder = zapcore.NewConsoleEncoder(config)
	case f.format == "json" || f.format == "auto":
		encoder = zapcore.NewJSONEncoder(config)
	default:
		return nil, level, usageError("--log-format is %q; it must be console, json or auto", f.format)
	}
	core := textCore{zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(w)), level)}
	// When a fleet reconnects, the first hundred of each message in a second tell the story.
	return zap.New(zapcore.NewSamplerWithOptions(core, time.Second, 100, 100)), level, nil
}

// A textCore keeps what is logged from steering a terminal or filling a disk, whoever logs it.
type textCore struct{ zapcore.Core }

func (c textCore) With(fields []zap.Field) zapcore.Core {
	return textCore{c.Core.With(plainFields(fields))}
}

func (c textCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c textCore) Write(entry zapcore.Entry, fields []zap.Field) error {
	entry.Message = plainLogText(entry.Message)
	return c.Core.Write(entry, plainFields(fields))
}

func plainFields(fields []zap.Field) []zap.Field {
	fields = slices.Clone(fields)
	for i, f := range fields {
		switch f.Type {
		case zapcore.StringType:
			fields[i].String = plainLogText(f.String)
		case zapcore.ErrorType, zapcore.StringerType:
			fields[i] = zap.String(f.Key, plainLogText(fmt.Sprint(f.Interface)))
		}
	}
	return fields
}

// plainLogText cuts text short, and spells out the characters that would not print as themselves.
func plainLogText(text string) string {
	var plain strings.Builder
	for _, r := range text {
		switch {
		case plain.Len() >= maxLoggedText:
			return plain.String() + "…"
		case unicode.IsGraphic(r):
			plain.WriteRune(r)
		default:
			plain.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return plain.String()
}
