package syntax

import (
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// A Value ties an option to the field that holds it. It reads the field from a
// Caddyfile, and checks it whether it came from there or from JSON.
//
// The functions below make one for each type of value. Their example is a valid value,
// which errors show after the option's name.
type Value struct {
	example string
	read    func(p Parser, example string) error
	given   func() bool
	check   func(option string) error // nil if any value will do
	repeats bool                      // the option may be given more than once
}

// Given reports whether the config sets the field.
func (v Value) Given() bool { return v.given() }

// Check returns an error if the field holds what the option cannot take.
func (v Value) Check(option string) error {
	if v.check == nil {
		return nil
	}
	return v.check(option)
}

// Repeatable returns v for an option that may be given more than once.
func (v Value) Repeatable() Value {
	v.repeats = true
	return v
}

func (v Value) checkedBy(check func(option string) error) Value {
	v.check = check
	return v
}

// Field is a value that read parses, such as [Parser.Rate]. It has no check.
func Field[T comparable](field *T, read func(p Parser, into *T, example string) error, example string) Value {
	return Value{
		example: example,
		read:    func(p Parser, example string) error { return read(p, field, example) },
		given:   func() bool { return *field != *new(T) },
	}
}

// Slice is like [Field], for a field that is a slice.
func Slice[S ~[]E, E any](field *S, read func(p Parser, into *S, example string) error, example string) Value {
	return Value{
		example: example,
		read:    func(p Parser, example string) error { return read(p, field, example) },
		given:   func() bool { return len(*field) > 0 },
	}
}

// Flag is an option that takes no value.
func Flag(field *bool) Value {
	return Field(field, func(_ Parser, into *bool, _ string) error {
		*into = true
		return nil
	}, "")
}

// Word is any one word.
func Word(field *string, example string) Value { return Field(field, Parser.Text, example) }

// Words is a list, to which each line of the option adds.
func Words[S ~string](field *[]S, example string) Value {
	return Slice(field, readList[S], example).Repeatable()
}

// Choice is one of a few words. The first is also the example.
func Choice(field *string, choices ...string) Value {
	return Word(field, choices[0]).checkedBy(func(option string) error { return CheckChoice(option, *field, choices...) })
}

// Template is text with at least one placeholder, none of which reads the body.
func Template(field *string, example string) Value {
	return Word(field, example).checkedBy(func(option string) error { return checkTemplate(option, *field, example) })
}

// OnePlaceholder is a placeholder, and nothing around it.
func OnePlaceholder(field *string, example string) Value {
	return Word(field, example).checkedBy(func(option string) error {
		if Placeholder(*field) == "" {
			return BadOption(option, `%s takes one placeholder, as in "%[1]s %s", not %q`, option, example, *field)
		}
		return nil
	})
}

// Number is a whole number above zero, whose range the code that uses it checks.
func Number[N int | int64](field *N, example string) Value {
	return Field(field, readCount[N], example)
}

// Count is a whole number from 1 to most.
func Count[N int | int64](field *N, most int64, example string) Value {
	return Number(field, example).checkedBy(func(option string) error { return CheckCount(option, *field, most) })
}

// PrefixLength is the length of a network, for addresses of so many bits. A 0 stands
// for the default, as in mholt/caddy-ratelimit.
func PrefixLength(field *int, bits int64, example string) Value {
	v := Count(field, bits, example)
	v.read = func(p Parser, example string) error {
		if p.skipDefault("0") {
			return nil
		}
		return readCount(p, field, example)
	}
	return v
}

// Duration is a duration from a millisecond to a year.
func Duration(field *caddy.Duration, example string) Value {
	return Field(field, Parser.Duration, example).checkedBy(func(option string) error { return CheckDuration(option, *field) })
}

// OptionalDuration is a [Duration] that may also be written as zero, for the default.
func OptionalDuration(field *caddy.Duration, example string) Value {
	return AnyDuration(field, example).checkedBy(func(option string) error { return CheckDuration(option, *field) })
}

// AnyDuration is a duration of any length and sign.
func AnyDuration(field *caddy.Duration, example string) Value {
	return Field(field, Parser.anyDuration, example)
}

// Durations is one [Duration] or more on a line. The code that uses the rest checks them.
func Durations(first *caddy.Duration, rest *[]caddy.Duration, exampleOfOne, exampleOfSeveral string) Value {
	v := Duration(first, exampleOfOne)
	v.read = func(p Parser, example string) error {
		name, _, _ := strings.Cut(example, " ")
		err := p.Duration(first, example)
		for err == nil && p.CountRemainingArgs() > 0 {
			*rest = append(*rest, 0)
			err = p.Duration(&(*rest)[len(*rest)-1], name+" "+exampleOfSeveral)
		}
		return err
	}
	return v
}

// Matchers is sets of request matchers, one for each time that the option is given.
// It takes two fields, because Caddy empties raw when it loads the matchers.
func Matchers(raw *caddyhttp.RawMatcherSets, loaded *caddyhttp.MatcherSets) Value {
	return Value{
		read:    func(p Parser, _ string) error { return p.matchers(raw) },
		given:   func() bool { return len(*raw)+len(*loaded) > 0 },
		repeats: true,
	}
}

// ResponseMatchers is response matchers, one for each time that the option is given.
func ResponseMatchers(field *[]caddyhttp.ResponseMatcher) Value {
	read := func(p Parser, into *[]caddyhttp.ResponseMatcher, _ string) error { return p.responseMatcher(into) }
	return Slice(field, read, "").Repeatable()
}
