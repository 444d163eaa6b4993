"""Module files with the statements that EasyBuild and its easyblocks write, and awkward text in them."""

LUA = r"""help([==[

Description
===========
An {unbalanced [exec touch ran] "text" \
]==])

whatis([==[Description: $x } ]==])

local root = "/apps/app"

conflict("app")
family("apps")

if convertToCanonical(LmodVersion()) >= convertToCanonical("8.2.8") then
    extensions("one/1.0,two/2.0")
end

depends_on("lib/1.0")

prepend_path("LD_LIBRARY_PATH", pathJoin(root, "lib"))
prepend_path("LD_LIBRARY_PATH", pathJoin(root, "lib64"))
prepend_path("T_PATH", root)
append_path("T_LIST", pathJoin("/", "usr", "?.lua"), ";")
append_path("T_LIST", "second", ";")
setenv("T_TEXT", '$HOME [exec touch ran] {a "b" \\ é')
setenv("T_FROM", os.getenv("EBROOTLIB") .. "/x")
setenv("T_DEFAULT", os.getenv("T_ABSENT") or "010")
pushenv("T_PUSHED", "1")
set_alias("t", "ls -l")
if ( mode() == "load" ) then
    if ( os.getenv("T_SOFT") == nil ) then setenv("T_SOFT", ":") end
end
local shell = myShellName()
if (shell == "zsh") then
    setenv("T_SHELL", "z")
elseif not isloaded("lib") or isDir("/nonexistent") then
    LmodError("no")
else
    execute{cmd="export T_EXECUTED=\"$(echo yes)\"", modeA={"load"}}
end
-- Built with EasyBuild version 5.4.1
"""

TCL = r"""#%Module
proc ModulesHelp { } {
    puts stderr {

Description
===========
An \{unbalanced \[exec touch ran\] "text"
    }
}

module-whatis {Description: $x \} }

set root /apps/app

conflict app

if { ![ is-loaded lib/1.0 ] } {
    depends-on lib/1.0
}

prepend-path	LD_LIBRARY_PATH		$root/lib
prepend-path	LD_LIBRARY_PATH		$root/lib64
append-path -d ";"	T_LIST		$root
append-path -d ";"	T_LIST		second
setenv	T_TEXT		"\$HOME \[exec touch ran] {a \"b\" \\ é"
setenv	T_FROM		"$::env(EBROOTLIB)/x"
if { [ module-info mode load ] } {
    if {![info exists env(T_SOFT)]} { setenv T_SOFT : }
}
# Built with EasyBuild version 5.4.1
"""


LIBRARY = "#%Module\nsetenv EBROOTLIB /lib-root\n"


def environment_after(tool, module_path, modules=("lib/1.0", "app/1.0")):
    """A script that prints what they set. Lmod runs all of a Tcl module before it loads what that names."""
    loads = "".join(f'eval "$({tool} bash load {name})"; ' for name in modules)
    return (
        f"export PATH=/usr/bin:/bin LANG=C.UTF-8 HOME=/nonexistent MODULEPATH={module_path}; "
        f'{loads}env | grep -E "^(T_|LD_LIB|LOADEDMOD)" | sort'
    )
