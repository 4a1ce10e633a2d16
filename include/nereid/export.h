// What the shared library exports. All that is not marked stays inside it.
#pragma once

#define NEREID_API __attribute__((visibility("default")))
/// For a member of an exported class, which would be exported with it.
#define NEREID_HIDDEN __attribute__((visibility("hidden")))
