"""Recognize the files, directories and registry keys that uninfected systems also have."""

import re

_PROGRAM_NAMES = """
    at attrib bcdedit bitsadmin cacls calc certutil chrome cmd cmstp conhost control csc cscript
    csrss ctfmon curl cvtres dism dllhost dwm esentutl eventvwr excel expand explorer findstr
    firefox fodhelper forfiles fsutil hh icacls iexplore installutil ipconfig java javaw lsass
    makecab mmc mpcmdrun msbuild msdt msedge mshta msiexec msmpeng mstsc nbtstat net net1 netsh
    netstat nltest node notepad nslookup ntdsutil ntoskrnl odbcconf onedrive outlook ping powerpnt
    powershell procdump psexec putty pwsh python pythonw query rar reg regasm regedit regsvcs
    regsvr32 robocopy rundll32 runtimebroker sc schtasks sdclt services setup smss spoolsv sqlservr
    ssh svchost systeminfo taskeng taskhost taskhostw taskkill tasklist taskmgr timeout update
    userinit vbc vssadmin w3wp wbadmin werfault wevtutil whoami wininit winlogon winrar winword wmic
    wmiprvse wscript wuauclt wusa xcopy 7z
"""
_LIBRARY_NAMES = """
    advapi32 amsi comsvcs crypt32 gdi32 kernel32 kernelbase mscoree msvcrt netapi32 ntdll ole32
    shell32 shlwapi urlmon user32 version winhttp wininet ws2_32
"""
_COMMON_FILE_NAMES = {
    *(f"{name}.exe" for name in _PROGRAM_NAMES.split()),
    *(f"{name}.dll" for name in _LIBRARY_NAMES.split()),
    *("config.json", "config.xml", "desktop.ini", "index.html", "index.php", "readme.txt"),
}
_SYSTEM_PATH_PATTERN = re.compile(
    r"(?:[a-z]:\\windows|%windir%|%systemroot%)\\(?:system32|syswow64|microsoft\.net)\\"
    r"|(?:[a-z]:\\windows|%windir%|%systemroot%)\\(?=explorer\.exe)|[a-z]:\\program files"
)
_STANDARD_DIRECTORY_NAMES = """
    all_users appdata applications bin boot cache cron cron.d crontab desktop dev documents
    downloads drivers etc fonts hosts init.d launchagents launchdaemons lib library local
    locallow log microsoft null passwd program_files program_files_(x86) programdata programs
    public rc.local roaming sbin sh bash shadow shm startup system system32 syswow64 tasks temp tmp
    users windows .bashrc .ssh authorized_keys
"""
_STANDARD_NAMES = {name.replace("_", " ") for name in _STANDARD_DIRECTORY_NAMES.split()}
_SYSTEM_KEY_PATTERN = re.compile(
    r"\w+\\(?:software|system)$|.*\\(?:microsoft|policies|classes|hardware|\w*controlset\d*)\b"
)
_AUTOSTART_ENTRY_PATTERN = re.compile(r"\\(?:run|runonce|services)\\[^\\]+$")


def is_system_artifact(kind: str, value: str) -> bool:
    """Return whether the host artifact `value` is likely to exist on an uninfected system."""
    value = value.lower()
    name = re.split(r"[\\/]", value)[-1]
    match kind:
        case "file_name":
            return name in _COMMON_FILE_NAMES
        case "file_path":
            is_system_file = name in _COMMON_FILE_NAMES and _SYSTEM_PATH_PATTERN.match(value)
            return bool(is_system_file) or name.replace("_", " ") in _STANDARD_NAMES
        case "registry_key":
            is_entry = _AUTOSTART_ENTRY_PATTERN.search(value)
            return bool(_SYSTEM_KEY_PATTERN.match(value)) and not is_entry
        case _:
            return False
